"""3 x 3 convolutions by Winograd's F(4 x 4, 3 x 3) (Lavin and Gray, 2016), with a quarter of the products.

ONNX Runtime's direct float32 convolution already runs near the CPU's peak, so only less arithmetic makes it faster.
"""

import torch
from torch import Tensor, nn

from ar_sdk.networks.alpha_refine import Network
from ar_sdk.networks.layers import fold_norms, recording, to_map, to_tokens

TILE = 4
SPAN = TILE + 2
POINTS = (0.0, 1.0, -1.0, 0.5, -2.0)
"""Where the polynomials are evaluated, besides infinity. These keep the rounding errors small."""
MIN_SIDE, MIN_KERNELS = 16, 128 * 128
"""On a smaller map the larger kernels take too long to read; with fewer, the transforms outweigh the products."""


def _evaluation(terms: int) -> Tensor:
    """From a polynomial's coefficients to its SPAN values."""
    powers = torch.tensor(POINTS, dtype=torch.float64)[:, None] ** torch.arange(terms)
    return torch.cat([powers, torch.eye(terms)[-1:]])


def _both_ways(matrix: Tensor) -> Tensor:
    return torch.kron(matrix.contiguous(), matrix.contiguous()).float()


class Winograd(nn.Module):
    """Stands in for `conv` on square maps of that `side`, a multiple of TILE. It works with channels last."""

    kernels: Tensor
    bias: Tensor
    collect: Tensor
    spread: Tensor
    tiled: Tensor
    untiled: Tensor

    def __init__(self, conv: nn.Conv2d, side: int) -> None:
        super().__init__()
        assert conv.bias is not None
        kernels = torch.einsum("pk,oik->poi", _both_ways(_evaluation(3)), conv.weight.flatten(2))
        places = nn.functional.pad(torch.arange(side**2).view(side, side), (1, 1, 1, 1), value=-1)
        places = places.unfold(0, SPAN, TILE).unfold(1, SPAN, TILE).reshape(-1, 1, SPAN**2)
        tensors = {
            "kernels": kernels.flatten(0, 1)[:, :, None, None],
            "bias": torch.eye(SPAN**2)[SPAN + 1].kron(conv.bias),  # every pixel takes the value at (1, 1) once
            "collect": _both_ways(_evaluation(TILE).T),
            "spread": _both_ways(_evaluation(SPAN).inverse().T) * (places >= 0),  # the padding is in the matrices
            "tiled": places.flatten().clamp(min=0),
            "untiled": torch.arange(side**2).view(side // TILE, -1, TILE, TILE).transpose(1, 2).flatten(),
        }
        for name, tensor in tensors.items():  # in the state, so that a packaged graph need only name them
            self.register_buffer(name, tensor.contiguous())

    def forward(self, maps: Tensor) -> Tensor:
        tiles = to_tokens(maps).index_select(1, self.tiled).unflatten(1, (-1, SPAN**2))
        values = (self.spread @ tiles).flatten(2)[:, None].permute(0, 3, 1, 2)
        products = nn.functional.conv2d(values, self.kernels, self.bias, groups=SPAN**2)
        sums = self.collect @ to_tokens(products).unflatten(2, (SPAN**2, -1))
        return to_map(sums.flatten(1, 2).index_select(1, self.untiled), maps)


def use_winograd(network: Network) -> None:
    """Replace each convolution of `locate` that is large enough to repay the transforms."""
    fold_norms(network)
    with recording(network) as seen:
        network.locate(**network.blank_inputs())
    for name, conv in list(network.named_modules()):
        if isinstance(conv, nn.Conv2d) and conv in seen:
            side, plain = seen[conv].shape[-1], conv.kernel_size == (3, 3) and conv.stride == conv.dilation == (1, 1)
            if plain and side % TILE == 0 and side >= MIN_SIDE and conv.in_channels * conv.out_channels >= MIN_KERNELS:
                network.set_submodule(name, Winograd(conv, side))
