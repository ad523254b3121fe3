"""The network in torch. On CUDA it runs in half precision, from captured graphs, with one synchronisation a pass."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from ar_sdk.core.device_crops import crop_windows, device_image
from ar_sdk.core.frames import FLOAT_SLACK, Frame, is_tensor
from ar_sdk.engines.cuda_graphs import SIZES, CudaGraphs
from ar_sdk.engines.network import DIM, Backend
from ar_sdk.models.config import WINDOW
from ar_sdk.networks.layers import fold_norms
from ar_sdk.networks.storage import load_network


class TorchBackend(Backend[Tensor]):
    def __init__(self, weights: Path, device: str, half: bool) -> None:
        self.device, self.half, self.precision = torch.device(device), half, "float16" if half else "float32"
        self._on_gpu = device.startswith("cuda")
        self.batch = SIZES[-1] if self._on_gpu else 8
        self._run: Callable[..., Sequence[Tensor]] = self._forward
        # Tensors made in the caller's inference mode could not be written to by a later call outside it.
        with torch.inference_mode(False), torch.no_grad():
            network = load_network(weights)
            fold_norms(network)
            for layer in network.modules():
                if half and isinstance(layer, nn.Conv2d | nn.Linear):
                    layer.half()  # once, where autocast would do it on every call
            self.network = network.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
            self.size, self.template_channels = network.config.crop, network.config.templates * network.key_channels
            if self._on_gpu and network.selector is None:  # the selector branches on the host
                examples = [tensor.to(self.device) for tensor in network.blank_inputs().values()]
                self._run = CudaGraphs(self._forward, examples, self.device)

    def _autocast(self, enabled: bool = True) -> torch.autocast:
        """Our precision, whatever autocast the caller has on."""
        return torch.autocast(
            self.device.type, torch.float16 if self.half else None, enabled and self.half, cache_enabled=False
        )

    def _staged(self, array: np.ndarray) -> Tensor:
        """As a tensor that can be sent to the device without waiting for it."""
        return torch.from_numpy(array).pin_memory() if self._on_gpu else torch.from_numpy(array)

    def _upload(self, tensor: Tensor) -> Tensor:
        return tensor.to(self.device, non_blocking=self._on_gpu)

    def _forward(self, crops: Tensor, templates: Tensor) -> tuple[Tensor, ...]:
        with self._autocast():
            *columns, branches, keys, fused = self.network.locate(self._upload(crops), self._upload(templates))
            return torch.cat([each.float() for each in (*columns, branches[:, None])], 1), keys, fused

    def locate(self, crops: np.ndarray, templates: np.ndarray) -> tuple[list[list[float]], Tensor, Tensor]:
        rows, keys, fused = self._run(self._staged(crops), self._staged(templates))
        return rows.tolist(), keys, fused

    def pool(self, keys: Tensor, corners: Sequence[float]) -> np.ndarray:
        with self._autocast(False):
            boxes = torch.tensor([corners], dtype=torch.float32, device=self.device)
            return self.network.pool(keys.float(), boxes).contiguous().cpu().numpy()

    def segment(self, crops: np.ndarray, fused: Tensor) -> np.ndarray:
        with self._autocast():
            return self.network.segment(self._upload(self._staged(crops)), fused).cpu().numpy()

    @torch.no_grad()
    def locate_tensor(self, frame: Frame, boxes: Tensor, templates: Sequence[np.ndarray]) -> Tensor:
        if is_tensor(frame.pixels):
            image = device_image(frame).to(self.device)
        else:
            image = device_image(Frame(self._upload(self._staged(np.array(frame.rgb()))), frame.size, bgr=False))
        boxes = boxes.to(self.device, torch.float32)
        sides = boxes[:, 2:] * WINDOW
        windows, rows = torch.cat([boxes[:, :2] + (boxes[:, 2:] - sides) / 2, sides], 1), []
        for start in range(0, len(boxes), self.batch):
            # The windows' sizes are unknown to the host, so all get the sampling that suits a middling one.
            crops = crop_windows(image, windows[start : start + self.batch], self.size, samples=2)
            peaks = crops.amax((1, 2, 3), keepdim=True).clamp(1, DIM)
            crops = (crops * (DIM / peaks)).round().to(crops.dtype)
            rows.append(self._run(crops, self._staged(np.stack(templates[start : start + self.batch])))[0])
        corners = torch.cat(rows)
        found = torch.cat([windows[:, :2] + corners[:, :2] * sides, (corners[:, 2:4] - corners[:, :2]) * sides], 1)
        # Raising an error for floats that are not from 0 to 1 would mean waiting for the device.
        low, high = image.aminmax()
        return found.where((low >= -255 * FLOAT_SLACK) & (high <= 255 * (1 + FLOAT_SLACK)), torch.nan)
