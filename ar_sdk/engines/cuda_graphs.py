"""Replays a function of batches from captured CUDA graphs, which costs one launch where it has hundreds of kernels."""

import threading
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

Batches = Sequence[Tensor]
SIZES = (1, 4, 16, 64)
"""A batch runs in the smallest of these graphs that holds it."""

_lock = threading.Lock()
"""Torch allows one capture at a time in a process, and a graph's buffers serve one caller at a time."""


class CudaGraphs:
    """Every graph is captured at once, so none is in the middle of a video, and a failure leaves nothing behind."""

    def __init__(self, function: Callable[..., Batches], examples: Batches, device: torch.device) -> None:
        self._device = device
        self._graphs: dict[int, tuple[torch.cuda.CUDAGraph, Batches, Batches]] = {}
        with _lock, torch.cuda.device(device):
            stream, pool = torch.cuda.Stream(), torch.cuda.graph_pool_handle()
            for size in reversed(SIZES):  # the smaller ones reuse the largest one's memory
                graph, inputs = torch.cuda.CUDAGraph(), [each.new_zeros(size, *each.shape[1:]) for each in examples]
                stream.wait_stream(torch.cuda.current_stream())
                with torch.cuda.stream(stream):  # cuDNN chooses its kernels before the capture
                    function(*inputs)
                stream.synchronize()
                with torch.cuda.graph(graph, pool=pool, stream=stream, capture_error_mode="thread_local"):
                    self._graphs[size] = graph, inputs, function(*inputs)
            self._free = torch.cuda.Event()

    def __call__(self, *batches: Tensor) -> Batches:
        """The function's outputs, on the caller's stream. The batches are on the device, or in pinned memory."""
        count = len(batches[0])
        graph, inputs, outputs = self._graphs[next(size for size in SIZES if size >= count)]
        with _lock, torch.cuda.device(self._device):
            stream = torch.cuda.current_stream()
            stream.wait_event(self._free)  # the last caller may have been on another stream
            for buffer, batch in zip(inputs, batches, strict=True):
                buffer[:count].copy_(batch, non_blocking=True)
            graph.replay()
            copies = [output[:count].clone() for output in outputs]
            self._free.record(stream)
        return copies
