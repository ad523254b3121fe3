"""`crops.crop` for a frame that is a tensor: it stays on its device, and only the sampled pixels are read."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ar_sdk.core.boxes import Box
from ar_sdk.core.frames import Frame


def _taps(start: Tensor, length: Tensor, count: int, limit: int) -> tuple[Tensor, Tensor]:
    """Along one axis, the two pixels that each of `count` samples mixes, and their weights: both (N, 2 * count)."""
    places = start[:, None] + length[:, None] * (torch.arange(count, device=start.device) + 0.5) / count - 0.5
    pixels = places.floor()[..., None] + torch.arange(2, device=start.device)
    weights = (1 - (places[..., None] - pixels).abs()) * ((pixels >= 0) & (pixels < limit))
    return pixels.flatten(1).long().clamp(0, limit - 1), weights.flatten(1)


def crop_windows(frame: Frame, windows: Sequence[Box] | Tensor, size: int, samples: int) -> Tensor:
    """uint8 RGB crops (N, size, size, 3) of windows (N, 4)."""
    pixels = frame.pixels
    x, y, w, h = torch.as_tensor(windows, dtype=torch.float32).to(pixels.device, non_blocking=True).unbind(1)
    columns, across = _taps(x, w, size * samples, frame.size[0])
    rows, down = _taps(y, h, size * samples, frame.size[1])
    colours = pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., :1].expand(-1, -1, 3)
    scale = (255 if pixels.is_floating_point() else 1) / samples**2
    weighted = (
        colours[rows[:, :, None], columns[:, None, :]] * (scale * down[:, :, None] * across[:, None, :])[..., None]
    )
    crops = weighted.view(-1, size, 2 * samples, size, 2 * samples, 3).sum((2, 4)).round().clamp(0, 255).byte()
    return crops.flip(3) if frame.bgr else crops
