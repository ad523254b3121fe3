"""`crops.crop` for windows that are a tensor, with no trip through the host."""

import torch
from torch import Tensor, nn

from ar_sdk.core.frames import Frame


def device_image(frame: Frame) -> Tensor:
    """A frame whose pixels are a tensor, as float32 RGB (1, 3, H, W) from 0 to 255."""
    planes = frame.pixels.permute(2, 0, 1)
    planes = planes[:3] if len(planes) >= 3 else planes[:1].expand(3, -1, -1)
    planes = planes.flip(0) if frame.bgr else planes
    return (planes.float() * 255 if planes.is_floating_point() else planes.float())[None]


def crop_windows(image: Tensor, windows: Tensor, size: int, samples: int) -> Tensor:
    """uint8 RGB crops (N, size, size, 3) of windows (N, 4) in a `device_image`."""
    side, (height, width) = size * samples, image.shape[2:]
    steps = torch.linspace(0.5 / side, 1 - 0.5 / side, side, device=image.device)
    x, y = (windows[:, :2, None] + windows[:, 2:, None] * steps).unbind(1)
    grid = torch.stack(torch.broadcast_tensors(x[:, None] * (2 / width) - 1, y[:, :, None] * (2 / height) - 1), 3)
    fine = nn.functional.grid_sample(image, grid.flatten(0, 1)[None], align_corners=False)  # one above another
    crops = nn.functional.avg_pool2d(fine, samples).round().clamp(0, 255).byte()
    return crops.view(3, -1, size, size).permute(1, 2, 3, 0)
