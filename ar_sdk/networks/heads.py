"""The prediction heads and the branch selector (sections 3.3 and 3.4). All take fused features (B, C, H, W)."""

import torch
from torch import Tensor, nn

from ar_sdk.models.config import BRANCHES, WINDOW
from ar_sdk.networks.layers import conv_block, double


def expected_edges(edges: Tensor, offset: float = 0.5) -> tuple[Tensor, Tensor]:
    """Soft-argmax: the mean and deviation (B, 4) of distributions (B, 4, bins) of left, top, right and bottom.

    Bin i stands at (i + offset) / bins.
    """
    bins = edges.shape[-1]
    positions = (torch.arange(bins, device=edges.device) + offset) / bins
    mean = (edges * positions).sum(-1)
    return mean, ((edges * (positions - mean[..., None]) ** 2).sum(-1) + 1e-8).sqrt()


def mask_to_box(logits: Tensor) -> Tensor:
    """The bounds (B, 4) of masks (B, H, W). An empty mask gives a box of negative size."""
    inside = logits > 0
    spans = []
    for filled in (inside.any(1), inside.any(2)):
        size = filled.shape[1]
        index = torch.arange(size, device=logits.device)
        spans.append(
            (torch.where(filled, index, size).amin(1) / size, torch.where(filled, index + 1, 0).amax(1) / size)
        )
    (left, right), (top, bottom) = spans
    return torch.stack([left, top, right, bottom], 1)


class BoxHead(nn.Module):
    """Regresses a shift and a scale of the one anchor, which is the coarse box."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.convs = nn.Sequential(conv_block(channels, channels, 1), conv_block(channels, channels, 1))
        self.fc = nn.Linear(channels, 4)
        nn.init.zeros_(self.fc.weight)
        nn.init.zeros_(self.fc.bias)

    def forward(self, fused: Tensor) -> Tensor:
        shift, scale = self.fc(self.convs(fused).mean((2, 3))).float().chunk(2, 1)
        centre, half = 0.5 + shift / WINDOW, scale.clamp(max=4).exp() / (2 * WINDOW)
        return torch.cat([centre - half, centre + half], 1)


class CornerHead(nn.Module):
    """One tower for each of the two corners. Returns the heat maps' marginals (B, 4, bins)."""

    def __init__(self, channels: int, widths: tuple[int, ...], upsample: bool) -> None:
        super().__init__()
        self.upsample = upsample
        sizes = list(zip((channels, *widths), widths, strict=False))
        self.towers = nn.ModuleList(nn.ModuleList(conv_block(*size) for size in sizes) for _ in range(2))
        self.outputs = nn.ModuleList(nn.Conv2d(widths[-1], 1, 1) for _ in range(2))

    def forward(self, fused: Tensor) -> Tensor:
        marginals = []
        for tower, output in zip(self.towers, self.outputs, strict=True):
            x = fused
            for block in tower.children():
                x = double(block(x)) if self.upsample else block(x)
            heat = output(x).float().flatten(1).softmax(1).unflatten(1, x.shape[2:])
            marginals += [heat.sum(1), heat.sum(2)]
        return torch.stack(marginals, 1)


class EdgeHead(nn.Module):
    """The corner head with one heat map for each side of the box. Returns their marginals (B, 4, bins).

    A corner usually lies on background, far from what decides it, while a side touches the object. Each cell also
    picks among four positions inside itself, which stands in for upsampling.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(conv_block(channels, channels), nn.Conv2d(channels, 4 * 4, 1))

    def forward(self, fused: Tensor) -> Tensor:
        side = fused.shape[-1]
        heat = self.layers(fused).float().reshape(-1, 4, 4 * side * side).softmax(2)
        across, down = heat.reshape(-1, 2, 2, 4, side, side).unbind(2)  # (B, near and far side, position in cell, y, x)
        return torch.stack([across.sum(3), down.sum(4)], 2).transpose(3, 4).reshape(-1, 4, 4 * side)


def _two_convs(inputs: int, inner: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, inner, 3, padding=1), nn.ReLU(), nn.Conv2d(inner, outputs, 3, padding=1), nn.ReLU()
    )


class MaskHead(nn.Module):
    """A feature pyramid over ResNet-50's taps at strides 8, 4 and 2. Returns logits of the crop's size (B, H, W)."""

    def __init__(self, channels: int, taps: tuple[int, ...] = (64, 256, 512)) -> None:
        super().__init__()
        self.main = nn.ModuleList([_two_convs(channels, 32, 32), _two_convs(16, 16, 16), _two_convs(4, 4, 4)])
        self.side = nn.ModuleList(
            _two_convs(tap, tap // 4, width) for tap, width in zip(taps[::-1], (32, 16, 4), strict=True)
        )
        self.post = nn.ModuleList(
            nn.Conv2d(inputs, outputs, 3, padding=1) for inputs, outputs in ((32, 16), (16, 4), (4, 1))
        )

    def forward(self, fused: Tensor, taps: list[Tensor]) -> Tensor:
        for main, side, post, tap in zip(self.main, self.side, self.post, taps[2::-1], strict=True):
            fused = post(double(main(fused)) + side(tap))
        return double(fused)[:, 0]


class LightMaskHead(nn.Module):
    """One pyramid step over the tap at stride 4. Returns logits of half the crop's size (B, H / 2, W / 2)."""

    def __init__(self, channels: int, tap: int, width: int) -> None:
        super().__init__()
        self.main = nn.Sequential(nn.Conv2d(channels, 4 * width, 1), nn.PixelShuffle(2))
        self.side = nn.Conv2d(tap, width, 1)
        blocks = [conv_block(width, width) for _ in range(width // 16)]
        self.post = nn.Sequential(nn.ReLU(), *blocks, nn.Conv2d(width, 4, 1), nn.PixelShuffle(2))

    def forward(self, fused: Tensor, taps: list[Tensor]) -> Tensor:
        return self.post(self.main(fused) + self.side(taps[1]))[:, 0]


class ScoreHead(nn.Module):
    """Logits (B, 2): the box's overlap with whatever object is in the crop, and whether that is the template's.

    With `deviations` there are four more outputs, one for each side of the box.
    """

    def __init__(self, channels: int, cues: int, deviations: bool = False) -> None:
        super().__init__()
        self.conv = conv_block(channels, channels, stride=2)
        self.layers = nn.Sequential(nn.Linear(channels + cues, 64), nn.ReLU(), nn.Linear(64, 2 + 4 * deviations))

    def forward(self, fused: Tensor, *cues: Tensor) -> Tensor:
        return self.layers(torch.cat([self.conv(fused).mean((2, 3)), *cues], 1)).float()


class BranchSelector(nn.Sequential):
    """Table 1: logits (B, 3) of which head will give the best box, known before any of them has run."""

    def __init__(self, channels: int, side: int) -> None:
        super().__init__(
            conv_block(channels, 32),
            conv_block(32, 16),
            nn.MaxPool2d(2),
            nn.Flatten(),
            nn.Linear(16 * (side // 2) ** 2, 512),
            nn.BatchNorm1d(512),
            nn.ReLU(),
            nn.Linear(512, len(BRANCHES)),
        )


class GuidedMaskHead(nn.Module):
    """Zhou et al.'s segmentation network. Returns logits of the crop's size (B, H, W).

    It merges the appearance model's coarse scores (B, H / 8, W / 8) with the features, and then sharpens the boundary
    with the taps at strides 4 and 2. It learns a correction to the plain mask head's logits.
    """

    def __init__(self, channels: int, taps: tuple[int, ...]) -> None:
        super().__init__()
        self.encode = nn.Sequential(conv_block(channels + 1, 48), conv_block(48, 32))
        self.sides = nn.ModuleList([conv_block(taps[1], 14, 1), conv_block(taps[0], 7, 1)])
        self.steps = nn.ModuleList([nn.Sequential(conv_block(48, 32), conv_block(32, 8)), conv_block(16, 16)])
        self.output = nn.Conv2d(16, 4, 3, padding=1)
        nn.init.zeros_(self.output.weight)

    def forward(self, fused: Tensor, taps: list[Tensor], scores: Tensor, plain: Tensor) -> Tensor:
        scores, plain = 4 * scores[:, None] - 2, plain[:, None]
        belief = (plain / 3).tanh()
        x = double(self.encode(torch.cat([fused, scores], 1)))
        x = self.steps[0](
            torch.cat([x, self.sides[0](taps[1]), double(scores), nn.functional.avg_pool2d(belief, 2)], 1)
        )
        x = self.steps[1](torch.cat([double(x), self.sides[1](taps[0]), belief], 1))
        return (double(plain) + 3 * nn.functional.pixel_shuffle(self.output(x).float(), 2))[:, 0]
