"""Thinner layers and coarser weights, each fitted to give what the original did on real crops."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from ar_sdk.networks.backbone import BasicBlock, ResNet
from ar_sdk.networks.layers import recording


def _rows(maps: Tensor) -> Tensor:
    return maps.movedim(1, -1).flatten(0, -2)


def _patches(conv: nn.Conv2d, inputs: Tensor) -> Tensor:
    """A row for each place of the convolution's kernel."""
    assert not isinstance(conv.padding, str)
    return _rows(nn.functional.unfold(inputs, conv.kernel_size, conv.dilation, conv.padding, conv.stride))


def _damped(gram: Tensor, ridge: float) -> Tensor:
    return gram.double() + (ridge * gram.diagonal().mean() + 1e-9) * torch.eye(len(gram))


def _refit(conv: nn.Conv2d, inputs: Tensor, outputs: Tensor) -> None:
    """Set the kernels that best give `outputs`, by least squares."""
    patches = _patches(conv, inputs)
    kernels = torch.linalg.solve(_damped(patches.T @ patches, 1e-4), (patches.T @ _rows(outputs)).double())
    conv.weight.copy_(kernels.T.view(conv.weight.shape))


def _choose(hidden: Tensor, kernels: Tensor, count: int) -> list[int]:
    """Channels, each the one that explains most of what the next layer's output still lacks. `kernels` is by input."""
    effect, unexplained = ((each.T @ each).double() for each in (kernels.flatten(1).T, _rows(hidden)))
    chosen: list[int] = []
    for _ in range(count):
        power = unexplained.diagonal() + 1e-6
        gains = ((effect @ unexplained) * unexplained).sum(0) / power
        gains[chosen] = -1
        chosen.append(best := int(gains.argmax()))
        unexplained = unexplained - unexplained[best].outer(unexplained[best]) / power[best]
    return chosen


@torch.no_grad()
def prune(wide: ResNet, thin: ResNet, crops: Tensor) -> None:
    """Give `thin` the best of `wide`'s channels, and refit the layers that read them (He et al., 2017)."""
    with recording(wide) as seen:
        wide.eval()(crops)
    shapes = {name: tensor.shape for name, tensor in thin.state_dict().items()}
    thin.load_state_dict({name: t for name, t in wide.state_dict().items() if t.shape == shapes[name]}, strict=False)
    _refit(thin.conv1, seen[wide.conv1], wide.conv1(seen[wide.conv1]))
    for old, new in zip(wide.modules(), thin.modules(), strict=True):
        if isinstance(old, BasicBlock) and isinstance(new, BasicBlock):
            hidden = seen[old.conv2]
            kept = _choose(hidden, fuse_conv_bn_eval(old.conv2, old.bn2).weight.transpose(0, 1), new.conv1.out_channels)
            new.conv1.weight.copy_(old.conv1.weight[kept])
            new.bn1.load_state_dict({name: t[kept] if t.ndim else t for name, t in old.bn1.state_dict().items()})
            _refit(new.conv2, hidden[:, kept], old.conv2(hidden))


@torch.no_grad()
def round_kernels(conv: nn.Conv2d, inputs: Iterable[Tensor], levels: int) -> None:
    """Round each kernel to whole steps of its largest weight over `levels`.

    Weights not yet rounded make up for the errors of those that are (Frantar et al., 2023).
    """
    weights = conv.weight.flatten(1).T.clone(memory_format=torch.contiguous_format)
    gram = weights.new_zeros(len(weights), len(weights))
    for patches in (_patches(conv, each) for each in inputs):
        gram.addmm_(patches.T, patches)
    amends = torch.linalg.cholesky(_damped(gram, 1e-3).inverse()).float().contiguous()
    largest, places = weights.abs().max(0)
    step, errors = largest.clamp(min=1e-12) / levels, torch.zeros_like(weights)
    for index, row in enumerate(weights):
        wanted = row + amends[index, :index] @ errors[:index]
        rounded = (wanted / step).round().clamp(-levels, levels) * step
        row.copy_(torch.where(places == index, row, rounded))  # the largest stays, and so the step does
        errors[index] = (row - wanted) / amends[index, index]
    conv.weight.copy_(weights.T.reshape(conv.weight.shape))
