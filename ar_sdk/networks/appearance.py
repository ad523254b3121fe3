"""The target-specific appearance model of Zhou et al. (2020), equation 1, and its Gauss-Newton optimiser.

D(x) = w2 * (w1 * x): a 1 x 1 convolution, then a 3 x 3 one. Everything is batched over objects.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

HIDDEN = 16
DECAY = 1e-3
"""Lambda, against a mean squared error."""


class Filters(NamedTuple):
    first: Tensor  # (B, C + 1, HIDDEN); the last row is a bias
    second: Tensor  # (B, HIDDEN, 3 * 3)

    @classmethod
    def initial(cls, features: Tensor) -> "Filters":
        """For features (B, K, C, H, W). The first layer is random, but the same every time."""
        objects, _, channels, *_ = features.shape
        first = torch.randn(channels + 1, HIDDEN, generator=torch.Generator().manual_seed(0)) / HIDDEN**0.5
        return cls(first.to(features).expand(objects, -1, -1), features.new_zeros(objects, HIDDEN, 9))


def _with_bias(features: Tensor) -> Tensor:
    return nn.functional.pad(features, (0, 0, 0, 0, 0, 1), value=0.3)


def _convolve(inputs: Tensor, kernels: Tensor) -> Tensor:
    """Inputs (B, K, C, H, W) through each object's 3 x 3 kernels (B, C, 9): (B, K, H, W)."""
    taps = kernels.transpose(1, 2)[:, None] @ inputs.flatten(3)
    return nn.functional.fold(taps.flatten(0, 1), inputs.shape[3:], 3, padding=1).view(
        *inputs.shape[:2], *inputs.shape[3:]
    )


def _convolve_transposed(inputs: Tensor, residuals: Tensor) -> Tensor:
    """The adjoint of `_convolve` in its kernels."""
    taps = nn.functional.unfold(residuals.flatten(0, 1)[:, None], 3, padding=1).unflatten(0, inputs.shape[:2])
    return (inputs.flatten(3) @ taps.transpose(2, 3)).sum(1)


def appearance_scores(filters: Filters, features: Tensor) -> Tensor:
    """Near 1 on the object and near 0 off it: (B, K, H, W) for features (B, K, C, H, W)."""
    return _convolve(_with_bias(features), filters.first @ filters.second)


def conjugate_gradient(multiply: Callable[[Tensor], Tensor], target: Tensor, iterations: int) -> Tensor:
    """Solve multiply(x) = target (B, n) for a positive definite map."""
    x, residual, direction = torch.zeros_like(target), target, target
    size = residual.square().sum(1, keepdim=True)
    for _ in range(iterations):
        product = multiply(direction)
        step = size / (direction * product).sum(1, keepdim=True).clamp(min=1e-30)
        x, residual = x + step * direction, residual - step * product
        size, previous = residual.square().sum(1, keepdim=True), size
        direction = residual + size / previous.clamp(min=1e-30) * direction
    return x


def gauss_newton_step(filters: Filters, features: Tensor, labels: Tensor, weights: Tensor, iterations: int) -> Filters:
    """Minimise equation 1 with D linearised at `filters`. Labels are (B, K, H, W), and weights (B, K) sum to one."""
    inputs, (first, second) = _with_bias(features), filters
    weights = weights[..., None, None] / labels[0, 0].numel()

    def join(one: Tensor, two: Tensor) -> Tensor:
        return torch.cat([one.flatten(1), two.flatten(1)], 1)

    def split(vector: Tensor) -> Filters:
        one, two = vector.split([first[0].numel(), second[0].numel()], 1)
        return Filters(one.reshape(first.shape), two.reshape(second.shape))

    def pull_back(residuals: Tensor) -> Tensor:
        gradient = _convolve_transposed(inputs, weights * residuals)
        return join(gradient @ second.transpose(1, 2), first.transpose(1, 2) @ gradient)

    def multiply(vector: Tensor) -> Tensor:
        one, two = split(vector)
        return pull_back(_convolve(inputs, one @ second + first @ two)) + DECAY * vector

    current = join(first, second)
    descent = pull_back(labels - _convolve(inputs, first @ second)) - DECAY * current
    return split(current + conjugate_gradient(multiply, descent, iterations))


def fit_appearance(features: Tensor, labels: Tensor, weights: Tensor) -> Filters:
    """Learn the model from nothing."""
    filters = Filters.initial(features)
    for _ in range(3):
        filters = gauss_newton_step(filters, features, labels, weights, 8)
    return filters
