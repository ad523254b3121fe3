"""The network in torch. On CUDA it runs in half precision, from captured graphs, with one synchronisation a pass."""

import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ar_sdk.core.boxes import Box
from ar_sdk.core.crops import samples_per_pixel
from ar_sdk.core.device_crops import crop_windows
from ar_sdk.core.frames import Frame, is_tensor
from ar_sdk.engines.network import host_crops
from ar_sdk.models.config import WINDOW
from ar_sdk.networks.alpha_refine import Network
from ar_sdk.networks.layers import fold_norms


class TorchSteps:
    def __init__(self, network: Network, device: torch.device, half: bool) -> None:
        fold_norms(network)
        self.network = network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.device, self.half, self.precision = device, half, "float16" if half else "float32"
        self.size, self.key_channels = network.config.crop, network.key_channels
        self.batch = 128 if device.type == "cuda" else 8
        for layer in network.modules():
            if half and isinstance(layer, nn.Conv2d | nn.Linear):
                layer.half()  # once, where autocast would do it on every call
        self._graphs: dict[int, tuple[torch.cuda.CUDAGraph, list[Tensor], tuple[Tensor, ...]]] = {}
        self._lock = threading.Lock()

    def _autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.float16, self.half, cache_enabled=False)

    def _upload(self, array: np.ndarray | Tensor) -> Tensor:
        tensor = torch.as_tensor(array)
        if self.device.type == "cuda" and tensor.device.type == "cpu":
            return tensor.pin_memory().to(self.device, non_blocking=True)
        return tensor.to(self.device)

    def crops(self, frame: Frame, windows: Sequence[Box]) -> Tensor:
        if not is_tensor(frame.pixels):
            return self._upload(host_crops(frame, windows, self.size))
        samples = [samples_per_pixel(window, self.size) for window in windows]
        crops: list[Any] = [None] * len(windows)
        for count in set(samples):
            rows = [row for row, each in enumerate(samples) if each == count]
            for row, pixels in zip(
                rows, crop_windows(frame, [windows[row] for row in rows], self.size, count), strict=True
            ):
                crops[row] = pixels
        return self.stack(crops)

    def stack(self, arrays: Sequence[np.ndarray | Tensor]) -> Tensor:
        return torch.stack([self._upload(array) for array in arrays])

    def _forward(self, crops: Tensor, references: Tensor) -> tuple[Tensor, ...]:
        with self._autocast():
            boxes, scores, branches, keys, fused = self.network.locate(crops, references)
        return torch.cat([boxes, scores, branches[:, None].float()], 1), keys.float(), fused

    def _capture(self, slots: int, examples: Sequence[Tensor]) -> None:
        inputs = [example.new_zeros(slots, *example.shape[1:]) for example in examples]
        stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):  # cuDNN chooses its kernels before the capture
            for _ in range(3):
                self._forward(*inputs)
        torch.cuda.current_stream().wait_stream(stream)
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            self._graphs[slots] = graph, inputs, self._forward(*inputs)

    @torch.no_grad()
    def run(self, *given: Tensor) -> tuple[Tensor, ...]:
        """`locate` without the synchronisation: its rows stay a tensor (N, 7)."""
        if self.device.type != "cuda" or self.network.selector is not None:  # the selector branches on the host
            return self._forward(*given)
        count = len(given[0])
        slots = 1 << (count - 1).bit_length()
        with self._lock, torch.cuda.device(self.device):
            if slots not in self._graphs:
                self._capture(slots, given)
            graph, inputs, outputs = self._graphs[slots]
            for slot, tensor in zip(inputs, given, strict=True):
                slot[:count].copy_(tensor)
            graph.replay()
            return tuple(output[:count].clone() for output in outputs)

    def raw_boxes(self, frame: Frame, boxes: Tensor, references: Tensor) -> Tensor:
        """The network's boxes (N, 4) for coarse ones, all on the device: the host never waits for it."""
        if not is_tensor(frame.pixels):
            frame = Frame(self._upload(np.array(frame.rgb())), frame.size, bgr=False)
        sides = boxes[:, 2:].float() * WINDOW
        windows = torch.cat([boxes[:, :2] + (boxes[:, 2:] - sides) / 2, sides], 1)
        batches = zip(windows.split(self.batch), references.split(self.batch), strict=True)
        # The windows' sizes are unknown to the host, so all get the sampling that suits a middling one.
        corners = torch.cat([self.run(crop_windows(frame, w, self.size, 2), r)[0] for w, r in batches])
        return torch.cat([windows[:, :2] + corners[:, :2] * sides, (corners[:, 2:4] - corners[:, :2]) * sides], 1)

    def locate(self, crops: Tensor, references: Tensor) -> tuple[list[list[float]], Tensor, Tensor]:
        rows, keys, fused = self.run(crops, references)
        return rows.tolist(), keys, fused

    @torch.no_grad()
    def pool(self, keys: Tensor, corners: Sequence[float]) -> Tensor:
        return self.network.pool(keys, self._upload(np.array([corners], np.float32)))

    @torch.no_grad()
    def segment(self, crops: Tensor, fused: Tensor) -> np.ndarray:
        with self._autocast():
            return self.network.segment(crops, fused).cpu().numpy()
