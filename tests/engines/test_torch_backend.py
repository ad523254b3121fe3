"""The torch backend on a CPU, and CUDA's rules with `torch.cuda` stood in for."""

import contextlib
import multiprocessing
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from ar_sdk import MultiRefiner, Refiner
from ar_sdk.core import devices
from ar_sdk.core.frames import Frame, as_frame
from ar_sdk.engines import cuda_graphs, loading, torch_backend
from ar_sdk.engines.base import Query
from ar_sdk.engines.network import NetworkEngine
from ar_sdk.engines.torch_backend import TorchBackend
from ar_sdk.models.registry import FAST
from tests.conftest import follow, loose


class Graph(TorchDispatchMode):
    """Like a CUDA graph, it repeats the recorded operations on the very same memory."""

    def __init__(self, card):
        super().__init__()
        self.card, self.operations = card, []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        assert function is not torch.ops.aten._local_scalar_dense.default, "a capture cannot read a value"
        if not function.is_view:
            self.operations.append((function, args, kwargs or {}, result))
        return result

    @torch.inference_mode()
    @torch.autocast("cpu", enabled=False)
    def replay(self):
        stream = self.card.current_stream()
        assert self.card.writer in (None, stream, stream.waited_for), "another stream may still use the buffers"
        self.card.writer = stream
        for function, args, kwargs, result in self.operations:
            new = function(*args, **kwargs)
            for old, value in zip(result, new, strict=True) if isinstance(new, tuple | list) else [(result, new)]:
                old.copy_(value)


class Stream:
    waited_for = None

    def wait_event(self, event):
        self.waited_for = event.stream

    def wait_stream(self, stream=None):
        pass

    synchronize = wait_stream


class Event:
    stream = None

    def record(self, stream):
        self.stream = stream


class Card:
    """Stands in for torch, as our CUDA code sees it: two GPUs whose memory is the host's, and a stream to a thread."""

    Stream, Event = Stream, Event

    def __init__(self):
        self.cuda, self.captures, self.fault, self.writer = self, 0, None, None
        self._process, self._capturing, self._threads = os.getpid(), threading.Lock(), threading.local()

    def __getattr__(self, name):
        return getattr(torch, name)

    def current_device(self):
        if os.getpid() != self._process:
            raise RuntimeError("Cannot re-initialize CUDA in forked subprocess. You must use the 'spawn' start method")
        return 1

    def current_stream(self):
        return vars(self._threads).setdefault("stream", Stream())

    def device(self, device):
        return torch.device("cpu") if isinstance(device, str) else contextlib.nullcontext()

    def stream(self, stream):
        return contextlib.nullcontext()

    def graph_pool_handle(self):
        return None

    def CUDAGraph(self):
        return Graph(self)

    @contextlib.contextmanager
    def graph(self, graph, **settings):
        if self.fault:
            raise self.fault
        assert self._capturing.acquire(blocking=False), "two captures overlap"
        self.captures += 1
        time.sleep(0.05)
        with graph:
            yield
        self._capturing.release()


@pytest.fixture
def card(monkeypatch):
    card = Card()
    for module in (cuda_graphs, torch_backend):
        monkeypatch.setattr(module, "torch", card)
        monkeypatch.setattr(module, "SIZES", (1, 4))
    for name, value in {"is_available": lambda: True, "device_count": lambda: 2}.items():
        monkeypatch.setattr(torch.cuda, name, value)
    monkeypatch.setattr(torch.cuda, "current_device", card.current_device)
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: tensor.clone())
    monkeypatch.setattr(loading, "_caches", {})
    # Half precision is very slow on a CPU, and has a test of its own.
    monkeypatch.setattr(torch_backend, "TorchBackend", lambda path, device, half: TorchBackend(path, device, False))
    return card


def test_graphs_are_captured_at_load_alone_and_give_the_cpus_boxes(card, shots):
    many, exact = MultiRefiner(guard=False), MultiRefiner(guard=False, runtime="onnx")
    assert (many.spec.device, card.captures) == ("cuda:1", 2)
    for count in (1, 3, 7):
        boxes = {key: loose(shots[count].box).scaled(1 + key / 9) for key in range(count)}
        ours, wanted = (each.judge(shots[count].pixels, boxes) for each in (many, exact))
        assert all(ours[key].box == pytest.approx(wanted[key].box, abs=0.05) for key in boxes)
    first, wanted = (each.with_mask(shots[7].pixels, found[0]).mask for each, found in ((many, ours), (exact, wanted)))
    assert (first ^ wanted).sum() < 5  # though a second replay has since used the graphs' memory
    assert card.captures == 2


def test_inference_mode_and_autocast_in_any_order(card, shots):
    with torch.inference_mode(), torch.autocast("cpu"):
        inside = follow(refiner := Refiner(), shots[:2])
    assert np.array_equal(follow(refiner, shots[:2]), inside)


def test_threads_share_one_engine_and_never_capture_or_replay_at_once(card, shots):
    with ThreadPoolExecutor(4) as pool:
        refiners = list(pool.map(lambda _: Refiner(), range(4)))
        assert len({refiner.engine for refiner in refiners}) == 1
        runs = list(pool.map(lambda index: follow(refiners[index], shots[index : index + 2]), range(4)))
        assert all(np.array_equal(run, follow(Refiner(), shots[i : i + 2])) for i, run in enumerate(runs))
        list(pool.map(lambda _: cuda_graphs.CudaGraphs(lambda x: [x + 1], [torch.ones(1)], None), range(4)))


@pytest.mark.parametrize("fault", [RuntimeError("no kernel image is available"), torch.OutOfMemoryError("no memory")])
def test_a_card_that_fails_its_trial_is_not_taken_and_the_failure_is_not_kept(card, shots, fault):
    card.fault = fault
    with pytest.warns(UserWarning, match=f"using the CPU.*{fault}"):
        refiner = Refiner()
    assert refiner.spec.device == "cpu" and refiner.refine(*shots[0][:2]).iou(shots[0].box) > 0.8
    with pytest.raises(ValueError, match=f"does not work here.*{fault}"):
        Refiner(device="cuda")
    card.fault = None
    assert Refiner().spec.device == "cuda:1"


def test_a_forked_worker_takes_the_cpu_or_says_why_it_cannot_run(card, shots):
    automatic, fixed, call = Refiner(), Refiner(device="cuda"), (shots[1].pixels, loose(shots[1].box))
    automatic.initialize(*shots[0][:2])
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(automatic.refine, call).get(60).iou(automatic.refine(*call)) > 0.95
        with pytest.raises(ValueError, match="spawn"):
            pool.apply_async(fixed.refine, call).get(60)


def test_the_device_asked_for_is_honoured_or_refused(card, monkeypatch):
    asked = "auto", "cuda", "cuda:0", torch.device("cuda", 1), "cpu"
    assert [devices.choose_device(each, trial=str) for each in asked] == ["cuda:1", "cuda:1", "cuda:0", "cuda:1", "cpu"]
    assert Refiner(runtime="onnx").spec.device == "cpu"
    for settings, words in (
        ({"device": "cuda:2"}, "last GPU here is 'cuda:1'"),
        ({"device": "cuda:x"}, "no device"),
        ({"device": "cuda", "runtime": "onnx"}, "CPU alone"),
    ):
        with pytest.raises(ValueError, match=words):
            Refiner(**settings)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(ValueError, match="no CUDA GPU"):
        devices.choose_device("cuda")


def test_a_frame_that_stays_a_tensor_is_read_and_refused_as_an_array_is(shots):
    """`as_frame` turns a CPU tensor into an array, and leaves a GPU's as these are."""

    def on_device(pixels):
        return Frame(torch.from_numpy(pixels), (854, 480), bgr=False)

    wanted = follow(Refiner(device="cpu"), shots[:3])
    for convert in (on_device, lambda pixels: on_device(pixels / 255)):
        assert np.array_equal(follow(Refiner(device="cpu"), shots[:3], convert), wanted)
    many = MultiRefiner(device="cpu", runtime="torch")
    many.initialize(shots[0].pixels, {0: shots[0].box})
    with pytest.raises(ValueError, match="floats from 0 to 1"):
        many.refine(on_device(shots[0].pixels * 1.0), {0: shots[0].box})
    assert many.refine_tensor(on_device(shots[0].pixels * 1.0), [0], torch.tensor([shots[0].box])).isnan().all()


def test_half_precision_keeps_the_boxes(shots):
    def box(half):
        engine = NetworkEngine(TorchBackend(FAST.path, "cpu", half), views=2)
        template = engine.template(as_frame(shots[0].pixels), shots[0].box)
        return engine.predict(as_frame(shots[2].pixels), [Query(loose(shots[2].box), template)])[0].box

    assert box(True) == pytest.approx(box(False), abs=0.5)


def test_tensors_in_and_out(card, shots):
    many, coarse = MultiRefiner(guard=False), [loose(shots[2].box).scaled(1 + key / 20) for key in range(5)]
    many.initialize(shots[0].pixels, dict.fromkeys(range(5), shots[0].box))
    refined = many.refine_tensor(torch.from_numpy(shots[2].pixels), range(5), torch.tensor(coarse))
    wanted = many.refine(shots[2].pixels, dict(enumerate(coarse)))
    assert np.abs(refined.numpy() - list(wanted.values())).mean(1).max() < 1  # its crops are sampled more finely
    slow = MultiRefiner(runtime="onnx")
    slow.initialize(shots[0].pixels, {0: shots[0].box})
    with pytest.raises(ValueError, match="runtime='torch'"):
        slow.refine_tensor(shots[2].pixels, [0], torch.tensor(coarse[:1]))


def test_the_tensor_path_reads_no_value_and_keeps_to_its_device(shots):
    """On the meta device, as on a GPU, a stray host tensor is an error; and so is anything that would synchronise."""
    backend = TorchBackend(FAST.path, "meta", half=False)
    backend._autocast = contextlib.nullcontext  # which that device lacks
    template = Refiner(device="cpu").engine.template(as_frame(shots[0].pixels), shots[0].box)
    frame = Frame(torch.empty(480, 854, 3, dtype=torch.uint8, device="meta"), (854, 480), bgr=True)
    boxes = backend.locate_tensor(frame, torch.empty(11, 4, device="meta"), [template] * 11)
    assert boxes.is_meta and boxes.shape == (11, 4)
