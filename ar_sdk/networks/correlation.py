"""The three ways of comparing a pooled reference (B, C, k, k) with search features (B, C, H, W) (section 3.2)."""

from torch import Tensor, nn

from ar_sdk.models.config import GRID, Correlation
from ar_sdk.networks.layers import to_tokens


def pixel_wise(reference: Tensor, search: Tensor) -> Tensor:
    """Every search cell against each reference cell, both in row-major order: (B, H * W, k * k)."""
    return to_tokens(search) @ reference.flatten(2)


def depth_wise(reference: Tensor, search: Tensor) -> Tensor:
    """The whole reference slid over the search map, channel by channel: (B, C, H, W)."""
    side = reference.shape[-1]
    padded = nn.functional.pad(search, (side // 2, (side - 1) // 2) * 2).flatten(0, 1)[None]
    kernels = reference.flatten(0, 1)[:, None]
    return nn.functional.conv2d(padded, kernels, groups=kernels.shape[0]).view(search.shape) / side**2


class Correlate(nn.Module):
    """One of the three correlations, always as (B, H * W, GRID * GRID), so that they can be compared."""

    def __init__(self, kind: Correlation, channels: int) -> None:
        super().__init__()
        self.kind = kind
        self.project = nn.Identity() if kind == "pixel" else nn.Conv2d(1 if kind == "naive" else channels, GRID**2, 1)

    def forward(self, reference: Tensor, search: Tensor) -> Tensor:
        if self.kind == "pixel":
            return pixel_wise(reference, search)
        maps = depth_wise(reference, search)
        return to_tokens(self.project(maps.sum(1, keepdim=True) if self.kind == "naive" else maps))
