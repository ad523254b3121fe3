"""ResNet (He et al., 2016) up to stride 16, with the parameter names that ImageNet checkpoints use."""

from functools import partial

import torch
from torch import Tensor, nn

from ar_sdk.models.config import Backbone

MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
"""ImageNet's, for RGB from 0 to 1."""
DEPTHS = {"resnet16": (1, 2, 2), "resnet18": (2, 2, 2), "resnet34": (3, 4, 6), "resnet50": (3, 4, 6)}
THIN = {64: 32, 128: 64, 256: 96}
"""The channels inside a thin block, by those that it gives out."""


def _shortcut(inputs: int, outputs: int, stride: int) -> nn.Module:
    if stride == 1 and inputs == outputs:
        return nn.Identity()
    return nn.Sequential(nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs))


class BasicBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int, thin: bool) -> None:
        super().__init__()
        inner = THIN[outputs] if thin else outputs
        self.conv1, self.bn1 = nn.Conv2d(inputs, inner, 3, stride, 1, bias=False), nn.BatchNorm2d(inner)
        self.conv2, self.bn2 = nn.Conv2d(inner, outputs, 3, 1, 1, bias=False), nn.BatchNorm2d(outputs)
        self.downsample = _shortcut(inputs, outputs, stride)

    def forward(self, x: Tensor) -> Tensor:
        y = self.bn1(self.conv1(x)).relu_()
        return (self.bn2(self.conv2(y)) + self.downsample(x)).relu_()


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        inner = outputs // 4
        self.conv1, self.bn1 = nn.Conv2d(inputs, inner, 1, bias=False), nn.BatchNorm2d(inner)
        self.conv2, self.bn2 = nn.Conv2d(inner, inner, 3, stride, 1, bias=False), nn.BatchNorm2d(inner)
        self.conv3, self.bn3 = nn.Conv2d(inner, outputs, 1, bias=False), nn.BatchNorm2d(outputs)
        self.downsample = _shortcut(inputs, outputs, stride)

    def forward(self, x: Tensor) -> Tensor:
        y = self.bn1(self.conv1(x)).relu_()
        y = self.bn2(self.conv2(y)).relu_()
        return (self.bn3(self.conv3(y)) + self.downsample(x)).relu_()


class ResNet(nn.Module):
    """Turns uint8 RGB crops (B, H, W, 3) into feature maps at strides 2, 4, 8 and 16."""

    mean: Tensor
    gain: Tensor

    def __init__(self, name: Backbone) -> None:
        super().__init__()
        family, thin = name.removesuffix("-thin"), name.endswith("-thin")
        stem = 5 if thin else 7
        block = Bottleneck if name == "resnet50" else partial(BasicBlock, thin=thin)
        self.channels = (64, 256, 512, 1024) if block is Bottleneck else (64, 64, 128, 256)
        self.register_buffer("mean", 255 * torch.tensor(MEAN), persistent=False)
        self.register_buffer("gain", 1 / (255 * torch.tensor(DEVIATION)), persistent=False)
        self.conv1, self.bn1 = nn.Conv2d(3, 64, stem, 2, stem // 2, bias=False), nn.BatchNorm2d(64)
        self.layer1, self.layer2, self.layer3 = (
            nn.Sequential(block(inputs, outputs, stride), *(block(outputs, outputs, 1) for _ in range(depth - 1)))
            for inputs, outputs, stride, depth in zip(
                self.channels, self.channels[1:], (1, 2, 2), DEPTHS[family], strict=False
            )
        )

    def forward(self, crops: Tensor, stages: int = 3) -> list[Tensor]:
        """Return the stem's output and those of the first `stages` stages."""
        width = crops.shape[2]  # a row at a time: broadcasting over three channels is ten times slower
        rows = (crops.flatten(2).float() - self.mean.repeat(width)) * self.gain.repeat(width)
        pixels = rows.unflatten(2, (width, 3)).permute(0, 3, 1, 2)
        taps = [self.bn1(self.conv1(pixels)).relu_()]
        x = nn.functional.max_pool2d(taps[0], 3, 2, 1)
        for stage in (self.layer1, self.layer2, self.layer3)[:stages]:
            x = stage(x)
            taps.append(x)
        return taps
