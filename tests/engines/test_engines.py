import contextlib
import json
import lzma
import shutil
from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch

from ar_sdk import MultiRefiner, Refiner
from ar_sdk.core.frames import Frame
from ar_sdk.engines import onnx_graphs
from ar_sdk.engines.runtime import onnxruntime
from ar_sdk.engines.torch_steps import TorchSteps
from ar_sdk.io.images import read_image
from ar_sdk.models.config import CONFIGS
from ar_sdk.models.weight_files import digest, graph_path, int8_path, packaged, read_weights, write_weights
from ar_sdk.networks.alpha_refine import build
from ar_sdk.networks.storage import load_network, save_network
from ar_sdk.networks.winograd import Winograd
from tests.conftest import follow, loose

FAST = packaged("fast.safetensors")
cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA GPU")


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
    assert Refiner(tmp_path / "other.safetensors", "cpu").engine.steps.precision == "float32"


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


@pytest.mark.parametrize(
    ("vnni", "reduced", "needed", "precision"),
    [
        (True, False, np.inf, "int8"),
        (False, False, 0, "float32"),
        (False, True, 0, "int8"),
        (False, True, np.inf, "float32"),
    ],
)
def test_int8_runs_only_where_it_is_right_and_quicker(vnni, reduced, needed, precision, tmp_path, monkeypatch):
    monkeypatch.setattr(onnx_graphs, "__cpu_features__", {"AVX512VNNI": vnni})
    monkeypatch.setattr(onnx_graphs, "MIN_GAIN", needed)
    graph, path = onnx.load(int8_path(FAST)), shutil.copy(FAST, tmp_path / "net.safetensors")
    if not reduced:  # as 0.2.0 marked its graphs
        onnx.helper.set_model_props(graph, {"weights": digest(FAST)})
    onnx.save(graph, int8_path(path))
    assert Refiner(path, "cpu").engine.steps.precision == precision


@pytest.mark.parametrize("side", [4, 16, 20])
def test_winograd_gives_the_convolutions_sums(side):
    torch.manual_seed(side)
    conv, maps = torch.nn.Conv2d(5, 7, 3, padding=1), torch.randn(3, 5, side, side)
    torch.testing.assert_close(Winograd(conv, side)(maps), conv(maps), atol=2e-5, rtol=0)


def test_half_precision_keeps_the_boxes(shots):
    half = Refiner(device="cpu", guard=False)
    half.engine = type(half.engine)(TorchSteps(load_network(FAST), torch.device("cpu"), half=True))
    assert np.abs(follow(half, shots[:3]) - follow(Refiner(runtime="torch", guard=False), shots[:3])).mean() < 0.5


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=cuda)])
def test_tensors_in_and_out(shots, device):
    many, coarse = MultiRefiner(device=device, runtime="torch", guard=False), loose(shots[2].box)
    many.initialize(shots[0].pixels, {"a": shots[0].box, "b": shots[0].box})
    frame, boxes = torch.from_numpy(shots[2].pixels).to(device), torch.tensor([coarse, shots[2].box], device=device)
    refined = many.refine_tensor(frame, ["a", "b"], boxes)
    assert refined.device.type == device
    assert refined[0].tolist() == pytest.approx(many.refine(frame, {"a": coarse})["a"], abs=1.0)
    if device == "cuda":
        torch.cuda.set_sync_debug_mode("error")
        try:
            many.refine_tensor(frame, ["a", "b"], boxes)
        finally:
            torch.cuda.set_sync_debug_mode("default")


def test_the_tensor_path_reads_no_value_and_keeps_to_its_device():
    """On the meta device, as on a GPU, a stray host tensor is an error; and so is anything that would synchronise."""
    steps = TorchSteps(load_network(FAST), torch.device("meta"), half=False)
    steps._autocast = contextlib.nullcontext  # which that device lacks
    frame = Frame(torch.empty(480, 854, 3, dtype=torch.uint8, device="meta"), (854, 480), bgr=True)
    boxes = steps.raw_boxes(frame, torch.empty(11, 4, device="meta"), torch.empty(11, 64, 8, 8, device="meta"))
    assert boxes.is_meta and boxes.shape == (11, 4)


@cuda
@pytest.mark.parametrize("convert", [np.asarray, lambda pixels: torch.from_numpy(pixels).cuda()])
def test_cuda_agrees_with_the_cpu(shots, convert):
    on_cpu = follow(Refiner(device="cpu", runtime="onnx"), shots)
    assert np.abs(follow(Refiner(device="cuda"), shots, convert) - on_cpu).mean() < 0.5


@pytest.mark.parametrize(("name", "runtime"), [("ar34", "auto"), ("ar18", "auto"), ("ar18", "torch")])
def test_the_official_checkpoints_give_the_originals_boxes(shared, tmp_path, name, runtime, monkeypatch):
    monkeypatch.delattr("ar_sdk.export.graphs.export_step")  # their graphs are packaged
    path = tmp_path / f"{name}.pth.tar"
    path.write_bytes(lzma.decompress((shared / f"official/{name}.pth.tar.xz").read_bytes()))
    refiner = Refiner(path, "cpu", guard=False, runtime=runtime)
    cases = [case for case in json.loads((shared / "official/expected.json").read_text()) if case["checkpoint"] == name]
    for case in cases:
        refiner.initialize(read_image(shared / "clips" / case["reference_frame"]), case["reference_box"])
        result = refiner.predict(read_image(shared / "clips" / case["frame"]), case["coarse_box"])
        assert result.box == pytest.approx(case["box"], abs=0.05)
    assert cases
