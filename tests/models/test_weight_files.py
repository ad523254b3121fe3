import os

import numpy as np
import pytest
import torch
from safetensors.numpy import save_file

from ar_sdk import Refiner
from ar_sdk.models.registry import packaged
from ar_sdk.models.weight_files import FORMAT, read_weights, write_weights

FAST = packaged("fast.safetensors")


class Hostile:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_damaged_foreign_and_hostile_weights_are_refused(tmp_path):
    config, tensors = read_weights(FAST)
    (tmp_path / "cut.safetensors").write_bytes(FAST.read_bytes()[:100_000])
    (tmp_path / "empty.pth").touch()
    save_file({"x": np.zeros(3)}, tmp_path / "foreign.safetensors")
    save_file({"x": np.zeros(3)}, tmp_path / "newer.safetensors", {"format": FORMAT + "0"})
    write_weights(tmp_path / "short.safetensors", config, {k: v for k, v in tensors.items() if k != "position"})
    write_weights(tmp_path / "shape.safetensors", config, tensors | {"position": np.zeros((2, 2))})
    write_weights(tmp_path / "long.safetensors", config, tensors | {"extra": np.zeros(2)})
    write_weights(tmp_path / "nan.safetensors", config, tensors | {"position": np.nan * tensors["position"]})
    torch.save({"net": {"x": torch.zeros(1)}}, tmp_path / "other.pth.tar")
    torch.save({"net": Hostile(tmp_path / "ran")}, tmp_path / "hostile.pth.tar")
    torch.save({"net": Hostile(tmp_path / "ran")}, tmp_path / "old.pth.tar", _use_new_zipfile_serialization=False)
    for path in list(tmp_path.iterdir()):
        with pytest.raises(ValueError, match=path.name):
            Refiner(path)
    assert not (tmp_path / "ran").exists()
    with pytest.raises(FileNotFoundError, match="'fast', 'balanced', 'precise'"):
        Refiner("quick")
