"""Chooses the engine for a model and a device, and keeps it so that refiners share it."""

import ctypes
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Literal, get_args

from ar_sdk.engines.base import Engine
from ar_sdk.engines.network import PAPER_TUNING, NetworkEngine, OfficialEngine, Steps
from ar_sdk.models.config import Config
from ar_sdk.models.weight_files import OFFICIAL_SUFFIXES, digest, find_weights, read_weights

if TYPE_CHECKING:
    import torch

Runtime = Literal["auto", "onnx", "torch"]
MAX_THREADS = 4
"""The default's upper bound: the network is too small to keep more busy."""


def default_threads(spare: int = 0) -> int:
    """One for each core, less `spare` cores that other work needs."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(max(cores - spare, 1), MAX_THREADS)


def _has_cuda() -> bool:
    try:  # asking the driver first saves the seconds that importing torch takes
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    import torch

    return torch.cuda.is_available()


def resolve_device(device: "str | torch.device") -> str:
    name = str(device)
    if name == "auto":
        return "cuda" if _has_cuda() else "cpu"
    if name != "cpu" and name.partition(":")[0] != "cuda":
        raise ValueError(f"There is no device {name!r}: pass 'auto', 'cpu', 'cuda' or 'cuda:N'.")
    if name != "cpu" and not _has_cuda():
        raise ValueError(f"The device is {name!r}, but torch finds no CUDA GPU here: pass 'auto' or 'cpu'.")
    return name


@dataclass(frozen=True)
class ModelSpec:
    """All that it takes to load an engine, in this process or another."""

    model: str  # "fast", "precise" or an absolute path
    device: str
    threads: int
    runtime: Runtime

    @classmethod
    def of(
        cls, model: str | os.PathLike[str], device: "str | torch.device", threads: int | None, runtime: Runtime
    ) -> "ModelSpec":
        if runtime not in get_args(Runtime):
            raise ValueError(f"There is no runtime {runtime!r}: pass one of {', '.join(get_args(Runtime))}.")
        if threads is None:
            threads = default_threads()
        elif not isinstance(threads, int) or threads < 1:
            raise ValueError(f"threads is {threads!r}: pass a whole number from 1 up, or None.")
        name = str(model) if model in ("fast", "precise") else str(find_weights(model).resolve())
        return cls(name, resolve_device(device), threads, runtime)

    @property
    def label(self) -> str:
        """A short name that differs between models."""
        path = Path(self.model)
        return f"{path.stem}-{digest(path)[:8]}" if path.is_absolute() and path.is_file() else path.name

    def load(self) -> Engine:
        changed = 0 if self.model == "precise" else find_weights(self.model).stat().st_mtime_ns
        return _loader(os.getpid())(self, changed)


@cache
def _loader(process: int) -> Callable[[ModelSpec, int], Engine]:
    """A forked process has its parent's engines without their threads: it must neither use them nor free them."""
    return lru_cache(maxsize=8)(_load)


def _load(spec: ModelSpec, changed: int) -> Engine:
    if spec.model == "precise" or Path(spec.model).is_dir():
        from ar_sdk.engines.sam import SamEngine

        folder = None if spec.model == "precise" else Path(spec.model)
        return SamEngine(folder, spec.device, replace(spec, model="fast").load())
    path = find_weights(spec.model)
    if path.suffix in OFFICIAL_SUFFIXES:
        return OfficialEngine(_steps(spec, path, None))
    config, _ = read_weights(path)
    engine = NetworkEngine(_steps(spec, path, config))
    if config.design == "paper":
        engine.tuning = PAPER_TUNING
    return engine


def _steps(spec: ModelSpec, path: Path, config: Config | None) -> Steps:
    if spec.device != "cpu" or spec.runtime == "torch" or (config and not config.exportable):
        import torch

        from ar_sdk.engines.torch_steps import TorchSteps
        from ar_sdk.networks.storage import load_network

        # The official networks' unnormalised correlation can overflow in half precision.
        half = spec.device != "cpu" and config is not None and config.design == "fast"
        return TorchSteps(load_network(path), torch.device(spec.device), half)

    from ar_sdk.engines.onnx_steps import OnnxSteps

    return OnnxSteps(path, spec.threads, quantised=spec.runtime == "auto")
