import json
import lzma
import shutil
from dataclasses import replace

import cv2
import numpy as np
import onnx
import pytest
import torch

from ar_sdk import Refiner
from ar_sdk.core.frames import as_frame
from ar_sdk.engines import onnx_graphs
from ar_sdk.engines.runtime import onnxruntime
from ar_sdk.io.images import read_image
from ar_sdk.models.config import CONFIGS
from ar_sdk.models.registry import packaged
from ar_sdk.models.weight_files import digest, graph_path, int8_path, read_weights, write_weights
from ar_sdk.networks.alpha_refine import build
from ar_sdk.networks.storage import save_network
from tests.conftest import follow

FAST = packaged("fast.safetensors")


def test_the_packaged_graphs_agree_with_torch(shots):
    exact = follow(Refiner(device="cpu", runtime="torch", guard=False), shots)
    assert follow(Refiner(device="cpu", runtime="onnx", guard=False), shots) == pytest.approx(exact, abs=0.02)
    assert np.abs(follow(Refiner(device="cpu", guard=False), shots) - exact).mean() < 0.5
    masks = [Refiner(device="cpu", runtime=name).predict(*shots[0][:2]).mask for name in ("torch", "onnx")]
    assert (masks[0] ^ masks[1]).sum() < 5


def test_the_int8_graph_belongs_to_the_packaged_weights_and_to_no_others(shots, tmp_path):
    assert onnxruntime.InferenceSession(int8_path(FAST)).get_modelmeta().custom_metadata_map["weights"] == digest(FAST)
    assert sum(path.stat().st_size for path in FAST.parent.glob("*.*")) < 12e6
    config, tensors = read_weights(FAST)
    write_weights(tmp_path / "other.safetensors", config, tensors | {"position": 0 * tensors["position"]})
    shutil.copy(int8_path(FAST), tmp_path / "other.int8.onnx")
    assert Refiner(tmp_path / "other.safetensors", "cpu").engine.backend.precision == "float32"


@pytest.mark.parametrize(
    ("backbone", "segmenter"), [("resnet16", True), ("resnet16-thin", True), ("resnet16-thin", False)]
)
def test_what_train_usually_writes_runs_from_a_packaged_graph(backbone, segmenter, tmp_path, shots):
    torch.manual_seed(0)
    save_network(
        build(replace(CONFIGS["fast"], backbone=backbone, segmenter=segmenter)), path := tmp_path / "net.safetensors"
    )
    assert all(graph_path(*read_weights(path), step).exists() for step in ("locate", "pool", "segment"))
    boxes = [follow(Refiner(path, "cpu", guard=False, runtime=name), shots[:3]) for name in ("onnx", "torch")]
    assert boxes[0] == pytest.approx(boxes[1], abs=0.02)


def test_the_int8_weights_cannot_overflow_a_16_bit_sum_of_two():
    kernels = [onnx.numpy_helper.to_array(tensor) for tensor in onnx.load(int8_path(FAST)).graph.initializer]
    assert 2 * 255 * max(np.abs(each.astype(int)).max() for each in kernels if each.dtype == np.int8) < 2**15


@pytest.mark.parametrize(("name", "runtime"), [("ar34", "auto"), ("ar18", "auto"), ("ar18", "torch")])
def test_the_official_checkpoints_give_the_originals_boxes(shared, tmp_path, name, runtime, monkeypatch):
    monkeypatch.setenv("AR_SDK_CACHE", str(tmp_path))
    path = tmp_path / f"{name}.pth.tar"
    path.write_bytes(lzma.decompress((shared / f"official/{name}.pth.tar.xz").read_bytes()))
    refiner = Refiner(path, "cpu", guard=False, runtime=runtime)
    cases = [case for case in json.loads((shared / "official/expected.json").read_text()) if case["checkpoint"] == name]
    for case in cases:
        refiner.initialize(read_image(shared / "clips" / case["reference_frame"]), case["reference_box"])
        result = refiner.predict(read_image(shared / "clips" / case["frame"]), case["coarse_box"])
        assert result.box == pytest.approx(case["box"], abs=0.05)
    assert cases


@pytest.mark.parametrize(
    ("avx2", "runtime", "precision"),
    [(True, "auto", "int8"), (False, "auto", "float32"), (False, "int8", "int8"), (True, "onnx", "float32")],
)
def test_the_precision_follows_the_cpus_flags_or_the_callers_word(avx2, runtime, precision, tmp_path, monkeypatch):
    monkeypatch.setattr(
        cv2, "checkHardwareSupport", lambda feature: avx2 and cv2.getHardwareFeatureName(feature) == "AVX2"
    )
    shutil.copy(int8_path(FAST), int8_path(path := shutil.copy(FAST, tmp_path / "net.safetensors")))
    assert Refiner(path, "cpu", runtime=runtime).engine.backend.precision == precision


def test_weights_with_a_full_range_int8_graph_open_in_float32(tmp_path):
    graph, path = onnx.load(int8_path(FAST)), shutil.copy(FAST, tmp_path / "net.safetensors")
    onnx.helper.set_model_props(graph, {"weights": digest(FAST)})
    onnx.save(graph, int8_path(path))
    assert Refiner(path, "cpu").engine.backend.precision == "float32"
    with pytest.raises(ValueError, match="no int8 graph"):
        Refiner(path, runtime="int8")


def test_an_export_is_kept_for_the_next_run_where_the_cache_can_be_written(tmp_path, monkeypatch):
    exports = iter([b"first", b"second", b"third"])
    monkeypatch.setenv("AR_SDK_CACHE", str(tmp_path))
    assert [onnx_graphs.cached_graph(name, exports.__next__) for name in "aab"] == [b"first", b"first", b"second"]
    (tmp_path / "file").touch()
    monkeypatch.setenv("AR_SDK_CACHE", str(tmp_path / "file"))
    assert onnx_graphs.cached_graph("a", exports.__next__) == b"third"


def test_a_renewal_keeps_the_trusted_template_and_a_pin_makes_it_the_recent_one(shots):
    engine, (first, later) = Refiner().engine, (as_frame(shots[i].pixels) for i in (0, 9))
    start = engine.template(first, shots[0].box)
    renewed, pinned = (change(start, later, shots[9].box) for change in (engine.renew, engine.pin))
    old, new = np.split(renewed, 2)
    assert np.array_equal(old, np.split(start, 2)[0]) and not np.array_equal(old, new)
    assert np.array_equal(np.split(pinned, 2), [new, old])
