"""The one choice of device, and of how many threads to use."""

import ctypes
import os
import re
import sys
import warnings
from collections.abc import Callable
from importlib.util import find_spec
from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    import torch

Device: TypeAlias = "str | torch.device"
MAX_THREADS = 4
"""The default's upper bound: the network is too small to keep more busy."""


def default_threads(spare: int = 0) -> int:
    """One for each core, less `spare` cores that other work needs."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(max(cores - spare, 1), MAX_THREADS)


def _has_cuda() -> bool:
    if "torch" not in sys.modules:
        try:  # asking the driver first saves the seconds that importing torch takes
            ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
        except OSError:
            return False
    if find_spec("torch") is None:
        return False
    import torch

    return torch.cuda.is_available()


def _convolve(device: str) -> None:
    import torch

    ones = torch.ones(8, 8, 3, 3, device=device)
    torch.conv2d(ones, ones).sum().item()


def choose_device(device: Device, trial: Callable[[str], object] = _convolve) -> str:
    """Turn "auto", "cpu", "cuda" or "cuda:N" into "cpu" or "cuda:N".

    A GPU is chosen only after `trial` has run on it. If that fails, "auto" takes the CPU and the others raise.
    """
    name = str(device)
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", name):
        raise ValueError(f"There is no device {name!r}: pass 'auto', 'cpu', 'cuda' or 'cuda:N'.")
    if name == "cpu" or (name == "auto" and not _has_cuda()):
        return "cpu"
    import torch

    if not torch.cuda.is_available():
        raise ValueError(f"The device is {name!r}, but torch finds no CUDA GPU here: pass 'auto' or 'cpu'.")
    try:
        index = int(name.partition(":")[2] or torch.cuda.current_device())
        if index >= (count := torch.cuda.device_count()):
            raise ValueError(f"The device is {name!r}, but the last GPU here is 'cuda:{count - 1}'.")
        trial(f"cuda:{index}")
    except RuntimeError as error:  # no kernels for the card, no free memory, or a process forked after CUDA began
        cause = str(error).strip().partition("\n")[0]
        if name != "auto":
            raise ValueError(f"The device {name!r} does not work here: pass 'auto' or 'cpu'. {cause}") from error
        warnings.warn(f"ar-sdk is using the CPU, because the GPU does not work here: {cause}", stacklevel=2)
        return "cpu"
    return f"cuda:{index}"
