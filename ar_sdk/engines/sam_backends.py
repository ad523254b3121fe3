"""Runs SAM 2.1's steps, from arrays to arrays: in ONNX Runtime on a CPU, and in torch on CUDA."""

import hashlib
import logging
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ar_sdk.engines.onnx_graphs import cached_graph, open_session, prefers_int8
from ar_sdk.models.hub import FILES, download
from ar_sdk.models.registry import Model
from ar_sdk.models.weight_files import digest

if TYPE_CHECKING:
    from ar_sdk.networks.sam import Sam

SIZE = 384
STEPS = ("encode", "prompt", "attend", "decode", "memorise")
QUANTISED = ("encode", "attend")
"""These are nine tenths of the arithmetic."""

SamBackend = Callable[..., list[np.ndarray]]
"""Takes a step's name and its inputs. `networks.sam.SamStep` defines the steps."""


def sam_backend(model: Model, device: str, threads: int, runtime: str) -> SamBackend:
    folder = model.path or download(model.source)
    if not all((folder / name).is_file() for name in FILES):
        raise FileNotFoundError(
            f"{folder} is not a SAM 2.1 folder: it needs {' and '.join(FILES)} from {model.source}."
        )
    if device != "cpu" or runtime == "torch":
        return _torch_backend(folder, device)
    return _onnx_backend(folder, threads, int8=runtime == "int8" or (runtime == "auto" and prefers_int8()))


def _onnx_backend(folder: Path, threads: int, int8: bool) -> SamBackend:
    """The graphs are exported on first use. Later runs import neither torch nor transformers."""

    @cache
    def load() -> "Sam":
        import torch

        from ar_sdk.networks.sam import Sam

        logging.getLogger(__name__).warning("Preparing SAM 2.1 for this CPU. This takes about a minute, once.")
        return Sam(folder, "cpu", SIZE, torch.float32)

    def export(step: str, quantised: bool) -> bytes:
        import torch

        from ar_sdk.export.sam import export_sam

        with torch.inference_mode(False):
            return export_sam(load(), step, quantised)

    weights, sessions = hashlib.sha256("".join(digest(folder / name) for name in FILES).encode()).hexdigest(), {}
    for step in STEPS:
        quantised = int8 and step in QUANTISED
        name = f"{weights[:32]}.{SIZE}.{step}{'.int8' * quantised}"
        sessions[step] = open_session(cached_graph(name, partial(export, step, quantised)), threads)
    load.cache_clear()

    def run(step: str, *inputs: np.ndarray) -> list[np.ndarray]:
        names = (each.name for each in sessions[step].get_inputs())
        return sessions[step].run(None, dict(zip(names, inputs, strict=True)))

    return run


def _torch_backend(folder: Path, device: str) -> SamBackend:
    import torch

    from ar_sdk.networks.sam import Sam, SamStep

    with torch.inference_mode(False):
        sam = Sam(folder, device, SIZE, torch.float32 if device == "cpu" else None)
    steps = {step: SamStep(sam, step) for step in STEPS}

    def run(step: str, *inputs: np.ndarray) -> list[np.ndarray]:
        with torch.inference_mode(), torch.autocast(sam.model.device.type, enabled=False):
            outputs = steps[step](*(torch.tensor(each, device=device) for each in inputs))
            return [each.float().contiguous().cpu().numpy() for each in outputs]

    return run
