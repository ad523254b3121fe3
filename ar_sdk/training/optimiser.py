"""AdamW, with Muon's orthogonalised steps (Jordan et al., 2024) for the kernels that ask for them."""

import torch
from torch import Tensor

MOMENTUM = 0.95
NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)
"""The odd quintic that, applied five times, takes every singular value to about 1."""


def _orthogonalised(matrix: Tensor) -> Tensor:
    if len(matrix) > matrix.shape[1]:
        return _orthogonalised(matrix.T).T
    a, b, c = NEWTON_SCHULZ
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=b, alpha=c), matrix, beta=a)
    return matrix


@torch.no_grad()
def step(optimiser: torch.optim.AdamW, dtype: torch.dtype) -> None:
    """One step. Groups marked "orthogonal" take Muon's, computed in `dtype` and as long as AdamW's would be.

    torch's own Muon takes no convolution kernels, and uses bfloat16 even on a CPU that has to emulate it.
    """
    for group in (group for group in optimiser.param_groups if group["orthogonal"]):
        for kernel in (kernel for kernel in group["params"] if kernel.grad is not None):
            state = optimiser.state[kernel]
            if "exp_avg" not in state:
                state["exp_avg"] = torch.zeros_like(kernel)
            mean = state["exp_avg"]
            ahead = kernel.grad.lerp_(mean.lerp_(kernel.grad, 1 - MOMENTUM), MOMENTUM).movedim(1, -1)
            update = _orthogonalised(ahead.flatten(1).to(dtype))
            kernel.mul_(1 - group["lr"] * group["weight_decay"])
            kernel.movedim(1, -1).sub_(update.reshape(ahead.shape) * (group["lr"] * 0.2 * max(update.shape) ** 0.5))
            kernel.grad = None  # so AdamW passes it by
    optimiser.step()
