import contextlib
import json
import lzma
import os
import runpy
import shutil
from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
from conftest import ROOT, loose, mean_iou
from safetensors.numpy import save_file
from test_refiner import follow

from ar_sdk import MultiRefiner, Refiner
from ar_sdk.config import CONFIGS, Config
from ar_sdk.engines import onnx_graphs
from ar_sdk.engines.runtime import onnxruntime
from ar_sdk.engines.torch_steps import TorchSteps
from ar_sdk.frames import Frame
from ar_sdk.io.images import read_image
from ar_sdk.networks.alpha_refine import build
from ar_sdk.networks.mdnet import adaptive_roi_align
from ar_sdk.networks.pooling import precise_roi_pool
from ar_sdk.networks.storage import load_network, save_network
from ar_sdk.networks.winograd import Winograd
from ar_sdk.weight_files import FORMAT, digest, graph_path, int8_path, packaged, read_weights, write_weights

FAST = packaged("fast.safetensors")
cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA GPU")


def test_precise_pooling_is_the_integral_of_the_bilinear_surface():
    features = torch.randn(1, 3, 9, 11, generator=torch.Generator().manual_seed(0))
    box = torch.tensor([[-1.3, 0.7, 8.1, 9.6]], requires_grad=True)
    steps = (torch.arange(600) + 0.5) / 600
    y, x = torch.meshgrid(0.7 + 8.9 * steps, -1.3 + 9.4 * steps, indexing="ij")
    dense = torch.nn.functional.grid_sample(features, torch.stack([x / 5 - 1, y / 4 - 1], 2)[None], align_corners=True)
    pooled = precise_roi_pool(features, box, 3, 4)
    assert torch.allclose(pooled, torch.nn.functional.adaptive_avg_pool2d(dense, (3, 4)), atol=1e-3)
    pooled.sum().backward()
    nudged = precise_roi_pool(features, box.detach() + torch.tensor([0, 0, 0.01, 0]), 3, 4)
    assert float((nudged - pooled.detach()).sum()) / 0.01 == pytest.approx(float(box.grad[0, 2]), abs=0.03)


@pytest.mark.parametrize("design", ["fast", "paper"])
@pytest.mark.parametrize("correlation", ["pixel", "depthwise", "naive"])
def test_every_configuration_uses_its_reference_and_survives_a_file(design, correlation, tmp_path):
    torch.manual_seed(0)
    network = build(Config(design, crop=64, width=32, correlation=correlation)).eval()
    crops = torch.randint(256, (2, 64, 64, 3), dtype=torch.uint8)
    references = torch.randn(2, network.key_channels, 8, 8, requires_grad=True)
    found = network.locate(crops, references)
    found.boxes.sum().backward()
    assert references.grad.abs().sum() > 0
    save_network(network, tmp_path / "net.safetensors")
    assert torch.allclose(
        load_network(tmp_path / "net.safetensors").locate(crops, references).boxes, found.boxes, atol=1e-3
    )
    if not network.config.exportable:
        assert Refiner(tmp_path / "net.safetensors", "cpu").refine(crops[0], (9, 9, 30, 30)).w > 0


@pytest.mark.parametrize("chosen", range(3))
def test_the_selector_lets_one_head_run(chosen):
    network, ran = build(Config("paper", crop=64, selector=True)).eval().requires_grad_(False), []
    network.selector[-1].bias[chosen] = 100
    network.mask_head.post[-1].bias[0] = 100
    for index, head in enumerate((network.box_head, network.corner_head, network.mask_head)):
        head.register_forward_hook(lambda *_, index=index: ran.append(index))
    found = network.locate(torch.zeros(1, 64, 64, 3, dtype=torch.uint8), torch.zeros(1, 256, 8, 8))
    assert ran == found.branches.tolist() == [chosen]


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


@pytest.mark.parametrize("seed", range(3))
def test_adaptive_roi_align_reads_a_ramp_at_its_samples_and_nothing_off_the_map(seed):
    generator, limits = torch.Generator().manual_seed(seed), torch.tensor([30, 20])
    ramps = torch.stack(torch.meshgrid(torch.arange(30.0), torch.arange(20.0), indexing="xy"))[None]
    starts, sides = 30 * torch.rand(40, 2, generator=generator) - 5, 25 * torch.rand(40, 2, generator=generator)
    places = starts[..., None] + (sides[..., None] + 1) * torch.arange(7) / 7
    on = (places >= 0) & (places < limits[:, None])
    wanted = torch.stack(torch.broadcast_tensors(places[:, 0, None], places[:, 1, :, None]), 1)
    wanted = wanted * (on[:, 0, None] & on[:, 1, :, None])[:, None]
    torch.testing.assert_close(
        adaptive_roi_align(ramps, torch.cat([starts, starts + sides], 1)), wanted, atol=1e-4, rtol=0
    )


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


def test_the_export_agrees_with_torch_and_runs_the_example(cli, tmp_path, shots):
    assert cli("export", "--out", tmp_path / "net.onnx")[0] == 0
    assert str(ROOT).encode() not in (tmp_path / "net.onnx").read_bytes()
    crops = np.stack([shot.pixels[170:298, 100:228] for shot in shots[:3]])
    reference = np.random.default_rng(0).normal(0, 0.1, (3, 64, 8, 8)).astype(np.float32)
    boxes, scores = onnxruntime.InferenceSession(tmp_path / "net.onnx").run(
        ["boxes", "scores"], {"crops": crops, "reference": reference}
    )
    expected = load_network(FAST).locate(torch.from_numpy(crops), torch.from_numpy(reference))
    assert boxes == pytest.approx(expected.boxes.numpy(), abs=1e-4) and scores == pytest.approx(
        expected.scores.numpy(), abs=1e-4
    )
    example = runpy.run_path(ROOT / "examples/onnx_only.py")["OnnxRefiner"](tmp_path / "net.onnx", *shots[0][:2])
    assert mean_iou([example.refine(shot.pixels, loose(shot.box)) for shot in shots], shots) > 0.85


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
    for path in list(tmp_path.iterdir()):
        with pytest.raises(ValueError, match=path.name):
            Refiner(path)
    assert not (tmp_path / "ran").exists()
    with pytest.raises(FileNotFoundError, match="'fast', 'precise'"):
        Refiner("quick")


@pytest.mark.parametrize(("name", "runtime"), [("ar34", "auto"), ("ar18", "auto"), ("ar18", "torch")])
def test_the_official_checkpoints_give_the_originals_boxes(shared, tmp_path, name, runtime, monkeypatch):
    monkeypatch.delattr("ar_sdk.networks.export.export_step")  # their graphs are packaged
    path = tmp_path / f"{name}.pth.tar"
    path.write_bytes(lzma.decompress((shared / f"official/{name}.pth.tar.xz").read_bytes()))
    refiner = Refiner(path, "cpu", guard=False, runtime=runtime)
    cases = [case for case in json.loads((shared / "official/expected.json").read_text()) if case["checkpoint"] == name]
    for case in cases:
        refiner.initialize(read_image(shared / "clips" / case["reference_frame"]), case["reference_box"])
        result = refiner.predict(read_image(shared / "clips" / case["frame"]), case["coarse_box"])
        assert result.box == pytest.approx(case["box"], abs=0.05)
    assert cases
