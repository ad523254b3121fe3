import runpy

import numpy as np
import pytest
import torch

from ar_sdk.engines.runtime import onnxruntime
from ar_sdk.models.registry import packaged
from ar_sdk.networks.storage import load_network
from tests.conftest import ROOT, loose, mean_iou

FAST = packaged("fast.safetensors")


def test_the_export_agrees_with_torch_and_runs_the_example(cli, tmp_path, shots):
    assert cli("export", "--out", tmp_path / "net.onnx")[0] == 0
    assert str(ROOT).encode() not in (tmp_path / "net.onnx").read_bytes()
    crops = np.stack([shot.pixels[170:298, 100:228] for shot in shots[:3]])
    reference = np.random.default_rng(0).normal(0, 0.1, (3, 64, 8, 8)).astype(np.float32)
    boxes, scores = onnxruntime.InferenceSession(tmp_path / "net.onnx").run(
        ["boxes", "scores"], {"crops": crops, "reference": reference}
    )
    expected = load_network(FAST).locate(torch.from_numpy(crops), torch.from_numpy(reference).repeat(1, 2, 1, 1))
    assert boxes == pytest.approx(expected.boxes.numpy(), abs=1e-4) and scores == pytest.approx(
        expected.scores.numpy(), abs=1e-4
    )
    example = runpy.run_path(str(ROOT / "examples/onnx_only.py"))["OnnxRefiner"](tmp_path / "net.onnx", *shots[0][:2])
    assert mean_iou([example.refine(shot.pixels, loose(shot.box)) for shot in shots], shots) > 0.85
