"""RT-MDNet's network (Jung et al., 2018): one feature map for all samples, and a classifier that learns online."""

from itertools import pairwise
from pathlib import Path

import torch
from torch import Tensor, nn

from ar_sdk.models.registry import FAST
from ar_sdk.models.weight_files import find_weights
from ar_sdk.networks.hub import has_fast_bfloat16
from ar_sdk.networks.layers import fold_norms, to_tokens
from ar_sdk.networks.official import read_torch_file
from ar_sdk.networks.storage import load_network


class Features(nn.Module):
    """From one uint8 RGB image (H, W, 3) and boxes' corners (N, 4) in its pixels to features (N, widths[0])."""

    side: int  # the object's size in that image
    widths: tuple[int, ...]  # of the classifier's layers
    rate: float  # scales the learning rates
    pretrained: dict[str, Tensor]  # the classifier's starting weights, where there are any


class FastFeatures(Features):
    """On the `fast` refiner's backbone. The classifier starts from nothing, so it is smaller and learns faster."""

    side, widths, rate = 56, (128 * 4 * 4, 128, 128, 2), 30.0

    def __init__(self) -> None:
        super().__init__()
        self.network, self.pretrained = load_network(find_weights(FAST.name)), {}
        fold_norms(self.network)

    def forward(self, image: Tensor, boxes: Tensor) -> Tensor:
        with torch.autocast(image.device.type, torch.bfloat16, has_fast_bfloat16(image.device)):
            keys, appearance = self.network.embed(self.network.backbone(image[None]))
        # A bin is about two cells wide, so one sample of the map's 2 x 2 means stands for the bin's own mean.
        means = nn.functional.avg_pool2d(torch.cat([6 * keys, appearance], 1).float(), 2, 1, 1)
        steps = (torch.arange(4, device=image.device) + 0.5) / 4
        x, y = ((boxes[:, :2, None] + (boxes[:, 2:] - boxes[:, :2])[..., None] * steps) / 8 + 0.5).unbind(1)
        across, down = 2 * x / (means.shape[3] - 1) - 1, 2 * y / (means.shape[2] - 1) - 1
        grid = torch.stack(torch.broadcast_tensors(across[:, None], down[:, :, None]), 3).flatten(1, 2)
        return nn.functional.grid_sample(means, grid[None], align_corners=True)[0].transpose(0, 1).flatten(1)


class VggFeatures(Features):
    """The original's three VGG-M layers, from its `rt-mdnet.pth`."""

    side, widths, rate = 107, (512 * 3 * 3, 512, 512, 2), 1.0
    RECEPTIVE_FIELD = 75

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.conv1, self.conv2 = nn.Conv2d(3, 96, 7, 2), nn.Conv2d(96, 256, 5, 2)
        self.conv3 = nn.Conv2d(256, 512, 3, dilation=3)
        state, kinds = read_torch_file(path, "shared_layers"), ("weight", "bias")
        try:
            self.load_state_dict({f"conv{i}.{kind}": state[f"conv{i}.0.{kind}"] for i in (1, 2, 3) for kind in kinds})
            self.pretrained = {
                f"layers.{i}.{k}": state[f"{name}.{k}"] for i, name in enumerate(("fc4.0", "fc5.1")) for k in kinds
            }
        except (KeyError, RuntimeError) as error:
            raise ValueError(f"{path} does not hold RT-MDNet's layers: {' '.join(str(error).split())[:200]}") from error

    def forward(self, image: Tensor, boxes: Tensor) -> Tensor:
        x = nn.functional.max_pool2d(_normalised(self.conv1(image.permute(2, 0, 1)[None] - 128.0).relu_()), 3, 2)
        x = self.conv3(_normalised(self.conv2(x).relu_())).relu_()
        corners = torch.cat([boxes[:, :2], boxes[:, 2:] - self.RECEPTIVE_FIELD], 1) / 8
        parts = (adaptive_roi_align(x, part) for part in corners.split(32))  # more would spill out of the cache
        return torch.cat([nn.functional.max_pool2d(part, 3, 2) for part in parts]).flatten(1)


def _normalised(x: Tensor) -> Tensor:
    """x / (2 + x² / 10,000) ^ 0.75, by roots, which are quicker than a power."""
    root = x.square().mul_(1e-4).add_(2).rsqrt_()
    return x.mul_(root).mul_(root.sqrt_())


def _taps(start: Tensor, end: Tensor, cells: int) -> tuple[Tensor, Tensor]:
    """Along one axis, the two cells that each of 7 samples mixes, and their weights: both (N, 7, 2)."""
    size = ((end - start + 1).clamp(min=0) / 7)[:, None]
    spacing, places = size.round().clamp(min=1), start[:, None] + size * torch.arange(7, device=start.device)
    low = places.floor().minimum(cells - 1 - spacing)
    share, index = (places - low) / spacing, torch.stack([low, low + spacing], 2)
    inside = ((places >= 0) & (places < cells))[..., None] & (index >= 0)
    return index.long().clamp(min=0), torch.stack([1 - share, share], 2) * inside


def adaptive_roi_align(features: Tensor, corners: Tensor) -> Tensor:
    """Samples (N, C, 7, 7) of one map (1, C, H, W). Each mixes four cells that are a bin apart."""
    (left, top, right, bottom), (height, width) = corners.T, features.shape[2:]
    (rows, down), (columns, across) = _taps(top, bottom, height), _taps(left, right, width)
    cells = width * rows[:, :, None, :, None] + columns[:, None, :, None]
    weights = down[:, :, None, :, None] * across[:, None, :, None]
    samples = nn.functional.embedding_bag(
        cells.reshape(-1, 4), to_tokens(features)[0], mode="sum", per_sample_weights=weights.reshape(-1, 4)
    )
    return samples.view(len(corners), 7, 7, -1).permute(0, 3, 1, 2)


class Classifier(nn.Module):
    """fc4 to fc6: logits (N, 2) of background and object. All its randomness comes from `generator`."""

    def __init__(self, features: Features, generator: torch.Generator) -> None:
        super().__init__()
        self.generator = generator
        self.layers = nn.ModuleList(
            nn.utils.skip_init(nn.Linear, *pair, device=generator.device) for pair in pairwise(features.widths)
        )
        for parameter in self.parameters():
            nn.init.normal_(parameter, std=parameter.shape[-1] ** -0.5 * (parameter.ndim > 1), generator=generator)
        self.load_state_dict(self.state_dict() | features.pretrained)

    def forward(self, x: Tensor) -> Tensor:
        for layer in self.layers[:-1]:
            x = layer(x).relu()
            if self.training:
                x = x * 2 * (torch.rand(x.shape, device=x.device, generator=self.generator) < 0.5)
        return self.layers[-1](x)
