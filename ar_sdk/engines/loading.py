"""Loads the engine for a model and a device, and keeps it so that refiners share it."""

import os
import threading
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal, get_args

from ar_sdk.core.devices import Device, choose_device, default_threads
from ar_sdk.core.extras import naming_extra
from ar_sdk.engines.base import Engine
from ar_sdk.engines.network import Backend, NetworkEngine, OfficialEngine
from ar_sdk.engines.reviewed import ReviewedEngine
from ar_sdk.engines.sam import SamEngine
from ar_sdk.engines.sam_backends import sam_backend
from ar_sdk.models.config import Config
from ar_sdk.models.registry import MODELS, Model, find_model
from ar_sdk.models.weight_files import digest, read_weights

Runtime = Literal["auto", "int8", "onnx", "torch"]


class ModelSpec:
    """A model as the caller asked for it. Each process that uses it chooses a device and loads the engine for itself.

    Unpickling loads nothing, since an error there would kill a pool's worker and leave the pool waiting.
    """

    def __init__(self, model: str | os.PathLike[str], device: Device, threads: int | None, runtime: Runtime) -> None:
        if runtime not in get_args(Runtime):
            raise ValueError(f"There is no runtime {runtime!r}: pass one of {', '.join(get_args(Runtime))}.")
        if threads is not None and (not isinstance(threads, int) or threads < 1):
            raise ValueError(f"threads is {threads!r}: pass a whole number from 1 up, or None.")
        if runtime in ("int8", "onnx"):
            if str(device) not in ("auto", "cpu"):
                raise ValueError(f"runtime={runtime!r} runs on the CPU alone, and the device is {str(device)!r}.")
            device = "cpu"
        self.record, self.threads, self.runtime = find_model(model), threads or default_threads(), runtime
        self._requested = str(device)
        self._loaded: dict[int, tuple[str, Engine]] = {}
        self._load()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_loaded": {}}

    def __deepcopy__(self, memo: dict) -> "ModelSpec":
        return self

    @property
    def model(self) -> str:
        """The model's name, or its absolute path."""
        return self.record.name

    @property
    def label(self) -> str:
        """A short name that differs between models."""
        path = Path(self.model)
        return f"{path.stem}-{digest(path)[:8]}" if path.is_absolute() and path.is_file() else path.name

    @property
    def device(self) -> str:
        return self._load()[0]

    @property
    def engine(self) -> Engine:
        return self._load()[1]

    def _load(self) -> tuple[str, Engine]:
        if (process := os.getpid()) not in self._loaded:
            with naming_extra("precise" if self.record.kind == "sam" else "torch"):
                device = choose_device(self._requested, trial=self._engine_on)
                self._loaded[process] = device, self._engine_on(device)
        return self._loaded[process]

    def _engine_on(self, device: str) -> Engine:
        return shared_engine(self.record, device, self.threads, self.runtime)


_caches: dict[int, Any] = {}
"""By process: a forked one has its parent's engines without their threads, so it must neither use nor free them."""


def shared_engine(model: Model, device: str, threads: int, runtime: Runtime) -> Engine:
    """The process's one engine with these settings, however many threads ask for it at once."""
    lock, load = _caches.setdefault(os.getpid(), (threading.RLock(), lru_cache(maxsize=8)(_engine)))
    with lock:
        return load(model, device, threads, runtime, model.path and model.path.stat().st_mtime_ns)


def _engine(model: Model, device: str, threads: int, runtime: Runtime, modified: int | None) -> Engine:
    if model.guide:
        sam = Model(model.source, "sam", model.path, model.source)  # one for `balanced` and `precise`
        network, reviewer = (shared_engine(each, device, threads, runtime) for each in (MODELS[model.guide], sam))
        assert isinstance(network, NetworkEngine) and isinstance(reviewer, SamEngine)
        return ReviewedEngine(network, reviewer, model.interval)
    if model.kind == "sam":
        return SamEngine(sam_backend(model, device, threads, runtime))
    assert model.path
    if model.kind == "official":
        return OfficialEngine(_backend(model.path, None, device, threads, runtime))
    config, _ = read_weights(model.path)
    return NetworkEngine(_backend(model.path, config, device, threads, runtime), config.templates)


def _backend(weights: Path, config: Config | None, device: str, threads: int, runtime: Runtime) -> Backend:
    if device != "cpu" or runtime == "torch" or (config and not config.exportable):
        from ar_sdk.engines.torch_backend import TorchBackend

        # The official networks' unnormalised correlation can overflow in half precision.
        return TorchBackend(weights, device, half=device != "cpu" and config is not None and config.design == "fast")

    from ar_sdk.engines.onnx_backend import OnnxBackend
    from ar_sdk.engines.onnx_graphs import prefers_int8

    backend = OnnxBackend(weights, threads, int8=runtime == "int8" or (runtime == "auto" and prefers_int8()))
    if runtime == "int8" and backend.precision != "int8":
        raise ValueError(f"{weights} has no int8 graph beside it that was made from it: pass runtime='auto'.")
    return backend
