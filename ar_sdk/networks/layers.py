"""Small blocks that every network shares."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval


def conv_block(inputs: int, outputs: int, kernel: int = 3, *, stride: int = 1, dilation: int = 1) -> nn.Sequential:
    """Convolution, batch normalisation and ReLU."""
    padding = dilation * (kernel // 2)
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, padding, dilation), nn.BatchNorm2d(outputs), nn.ReLU()
    )


def fold_norms(network: nn.Module) -> None:
    """Merge each batch normalisation into the convolution before it."""
    for module in list(network.modules()):
        for (conv_name, conv), (norm_name, norm) in pairwise(list(module.named_children())):
            if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                setattr(module, conv_name, fuse_conv_bn_eval(conv, norm))
                setattr(module, norm_name, nn.Identity())


@contextmanager
def recording(network: nn.Module) -> Iterator[dict[nn.Module, Tensor]]:
    """The last input of each convolution that runs meanwhile."""
    seen: dict[nn.Module, Tensor] = {}
    with ExitStack() as hooks:
        for conv in (module for module in network.modules() if isinstance(module, nn.Conv2d)):
            hooks.enter_context(conv.register_forward_pre_hook(lambda conv, inputs: seen.update({conv: inputs[0]})))
        yield seen


def double(features: Tensor) -> Tensor:
    return nn.functional.interpolate(features, scale_factor=2.0, mode="bilinear", align_corners=False)


def to_tokens(features: Tensor) -> Tensor:
    """From (B, C, H, W) to (B, H * W, C). It moves no data where channels are stored last, as in int8 and on a GPU."""
    return features.permute(0, 2, 3, 1).flatten(1, 2)


def to_map(tokens: Tensor, like: Tensor) -> Tensor:
    """The inverse of `to_tokens`, for a map of `like`'s height and width."""
    return tokens.unflatten(1, like.shape[2:]).permute(0, 3, 1, 2)


class ChannelAttention(nn.Module):
    """Squeeze-and-excitation (Hu et al., 2018): turns down the reference cells that lie on background."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.fc1 = nn.Conv2d(channels, channels // 4, 1)
        self.fc2 = nn.Conv2d(channels // 4, channels, 1)

    def forward(self, tokens: Tensor) -> Tensor:
        """`tokens` is (B, H * W, C)."""
        gate = self.fc2(self.fc1(tokens.mean(1)[:, :, None, None]).relu()).sigmoid()
        return tokens * gate.flatten(1)[:, None]


class NonLocal(nn.Module):
    """The embedded-Gaussian non-local block (Wang et al., 2018), with keys and values pooled 2 x 2."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        inner = channels // 2
        self.theta = nn.Conv2d(channels, inner, 1)
        self.phi = nn.Sequential(nn.Conv2d(channels, inner, 1), nn.MaxPool2d(2))
        self.g = nn.Sequential(nn.Conv2d(channels, inner, 1), nn.MaxPool2d(2))
        norm = nn.BatchNorm2d(channels)
        nn.init.zeros_(norm.weight)  # the block starts as the identity
        self.W = nn.Sequential(nn.Conv2d(inner, channels, 1), norm)

    def forward(self, x: Tensor) -> Tensor:
        attention = torch.softmax(to_tokens(self.theta(x)) @ to_tokens(self.phi(x)).transpose(1, 2), -1)
        return x + self.W(to_map(attention @ to_tokens(self.g(x)), x))


class Residual(nn.Module):
    """Two 3 x 3 convolutions added to their input."""

    def __init__(self, channels: int, dilations: tuple[int, int]) -> None:
        super().__init__()
        self.first = conv_block(channels, channels, dilation=dilations[0])
        self.second = conv_block(channels, channels, dilation=dilations[1])[:2]

    def forward(self, x: Tensor) -> Tensor:
        return (x + self.second(self.first(x))).relu()
