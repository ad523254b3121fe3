"""A training step as one CUDA graph. The network is so small that launching its kernels takes longer than they run."""

from collections.abc import Callable

import torch
from torch import Tensor

from ar_sdk.training.batches import Batch

WARM_UP = 3
"""Plain steps before the capture, in which cuDNN chooses its kernels and the optimiser makes its state."""


class CapturedStep:
    """Stands for `step`, which must never wait for the GPU. Every batch must have the same shapes."""

    def __init__(self, step: Callable[[Batch], Tensor]) -> None:
        self._step, self._calls = step, 0
        self._stream, self._graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()

    def __call__(self, batch: Batch) -> Tensor:
        self._calls += 1
        if self._calls <= WARM_UP:
            torch.cuda.synchronize()
            with torch.cuda.stream(self._stream), torch.backends.cudnn.flags(enabled=True, benchmark=True):
                self._output = self._step(batch)
            torch.cuda.synchronize()
            return self._output
        if self._calls == WARM_UP + 1:
            self._inputs = Batch(*(tensor.clone() for tensor in batch))
            capturing = torch.cuda.graph(self._graph, stream=self._stream, capture_error_mode="thread_local")
            with capturing, torch.backends.cudnn.flags(enabled=True, benchmark=True):
                self._output = self._step(self._inputs)
        for slot, tensor in zip(self._inputs, batch, strict=True):
            slot.copy_(tensor)
        self._graph.replay()
        return self._output
