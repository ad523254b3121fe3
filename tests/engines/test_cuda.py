"""On a real card: `python -m pytest -m cuda`. These need no network, no evaluation clips and no video library."""

import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from ar_sdk import MultiRefiner, Refiner
from tests.conftest import follow, loose

pytestmark = [pytest.mark.cuda, pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA GPU")]

FORMS = {
    "array": np.asarray,
    "uint8": lambda pixels: torch.from_numpy(pixels).cuda(),
    "planar floats": lambda pixels: torch.from_numpy(pixels).cuda().permute(2, 0, 1).contiguous() / 255,
    "bfloat16": lambda pixels: (torch.from_numpy(pixels).cuda() / 255).bfloat16(),
}


def test_the_device_is_the_one_asked_for():
    assert Refiner().spec.device == Refiner(device="cuda").spec.device == f"cuda:{torch.cuda.current_device()}"
    assert Refiner(runtime="onnx").spec.device == "cpu"
    with pytest.raises(ValueError, match="last GPU"):
        Refiner(device=f"cuda:{torch.cuda.device_count()}")


@pytest.mark.parametrize("form", FORMS)
def test_boxes_agree_with_the_cpus(shots, form):
    on_cpu = follow(Refiner(runtime="onnx"), shots)
    assert np.abs(follow(Refiner(device="cuda"), shots, FORMS[form]) - on_cpu).mean() < 0.5


def test_masks_agree_with_the_cpus(shots):
    one, other = (Refiner(device=device).predict(*shots[0][:2]).mask for device in ("cuda", "cpu"))
    assert (one & other).sum() / (one | other).sum() > 0.95


@pytest.mark.parametrize("count", [3, 17, 70])
def test_a_batch_gives_each_object_its_own_box(shots, count):
    many, single = MultiRefiner(device="cuda", guard=False), Refiner(device="cuda", guard=False)
    many.initialize(shots[0].pixels, dict.fromkeys(range(count), shots[0].box))
    single.initialize(*shots[0][:2])
    coarse = {key: loose(shots[2].box).scaled(0.8 + key / count / 2) for key in range(count)}
    for key, box in many.refine(shots[2].pixels, coarse).items():
        assert box == pytest.approx(single.refine(shots[2].pixels, coarse[key]), abs=0.5)


@pytest.mark.parametrize("form", FORMS)
def test_tensors_go_in_and_out_without_a_synchronisation(shots, form):
    many, coarse, ids = MultiRefiner(device="cuda", guard=False), loose(shots[2].box), range(70)
    many.initialize(shots[0].pixels, dict.fromkeys(ids, shots[0].box))
    frame, boxes = FORMS[form](shots[2].pixels), torch.tensor([coarse] * len(ids), device="cuda")
    torch.cuda.set_sync_debug_mode("error")
    try:
        refined = many.refine_tensor(frame, ids, boxes)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert refined.is_cuda and np.abs(refined.cpu().numpy() - many.refine(frame, {0: coarse})[0]).mean(1).max() < 1


def test_floats_up_to_255_are_refused(shots):
    many, frame = MultiRefiner(device="cuda"), torch.from_numpy(shots[0].pixels).cuda().float()
    many.initialize(shots[0].pixels, {0: shots[0].box})
    with pytest.raises(ValueError, match="floats from 0 to 1"):
        many.refine(frame, {0: shots[0].box})
    assert many.refine_tensor(frame, [0], torch.tensor([shots[0].box], device="cuda")).isnan().all()


def test_inference_mode_and_autocast_in_any_order(shots):
    with torch.inference_mode(), torch.autocast("cuda", torch.bfloat16):
        inside = follow(refiner := Refiner(device="cuda", threads=11), shots[:4])  # an engine of its own
    assert np.array_equal(follow(refiner, shots[:4]), inside)


def test_threads_load_and_run_on_their_own_streams(shots):
    def work(index):
        with torch.cuda.stream(torch.cuda.Stream()):
            refiner = Refiner(device="cuda", threads=12 + index % 2)  # two new engines
            return refiner.engine, follow(refiner, shots[index:])

    with ThreadPoolExecutor(6) as pool:
        engines, runs = zip(*pool.map(work, range(6)), strict=True)
    assert len(set(engines)) == 2
    for index, boxes in enumerate(runs):
        assert np.abs(boxes - follow(Refiner(device="cuda"), shots[index:])).mean() < 0.1


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_worker_takes_the_cpu_or_says_why_it_cannot_run(shots):
    automatic, fixed, call = Refiner(), Refiner(device="cuda"), (shots[1].pixels, loose(shots[1].box))
    for refiner in (automatic, fixed):
        refiner.initialize(*shots[0][:2])
    assert b"torch" not in pickle.dumps(fixed)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(automatic.refine, call).get(15).iou(automatic.refine(*call)) > 0.95
        with pytest.raises(ValueError, match="does not work here"):
            pool.apply_async(fixed.refine, call).get(15)
