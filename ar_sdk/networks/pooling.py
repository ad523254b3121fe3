"""Precise RoI pooling (Jiang et al., 2018) as two matrix products.

The bilinear surface through a feature map is a sum of hat functions, separable in x and y, so its mean over a bin has a
closed form. The result is exact, differentiable in the box, and needs no custom operator.
"""

import torch
from torch import Tensor, nn


def bin_weights(start: Tensor, end: Tensor, bins: int, cells: int) -> Tensor:
    """The mean of each cell's hat function over each of `bins` equal parts of [start, end]: (N, bins, cells)."""
    size = ((end - start) / bins).clamp(min=1e-3)[:, None]
    edges = start[:, None] + size * torch.arange(bins + 1, device=start.device)
    t = (edges[:, :, None] - torch.arange(cells, device=start.device)).clamp(-1, 1)
    integral = t - t * t.abs() / 2
    return (integral[:, 1:] - integral[:, :-1]) / size[:, :, None]


def precise_roi_pool(features: Tensor, boxes: Tensor, rows: int, columns: int) -> Tensor:
    """Pool `features` (N or 1, C, H, W) inside `boxes` (N, 4) to (N, C, rows, columns).

    Boxes are left, top, right, bottom, with cell i at coordinate i. The surface falls to zero outside the map.
    """
    left, top, right, bottom = boxes.float().unbind(1)
    down = bin_weights(top, bottom, rows, features.shape[2]).to(features.dtype)
    across = bin_weights(left, right, columns, features.shape[3]).to(features.dtype)
    return torch.einsum("nih,nchj->ncij", down, torch.einsum("nchw,njw->nchj", features, across))


class PrRoIPool2D(nn.Module):
    """The original extension's interface. Each row of `rois` is an image's index, then left, top, right, bottom."""

    def __init__(self, pooled_height: int, pooled_width: int, spatial_scale: float) -> None:
        super().__init__()
        self.rows, self.columns, self.scale = int(pooled_height), int(pooled_width), float(spatial_scale)

    def forward(self, features: Tensor, rois: Tensor) -> Tensor:
        chosen = features if len(features) == 1 else features[rois[:, 0].long()]
        return precise_roi_pool(chosen, rois[:, 1:] * self.scale, self.rows, self.columns).contiguous()
