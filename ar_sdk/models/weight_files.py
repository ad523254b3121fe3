"""Our weight format: a safetensors file whose metadata gives the format version and the network's Config."""

import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from ar_sdk.io.atomic import replacing
from ar_sdk.models.config import Config
from ar_sdk.models.registry import DEFAULT_MODEL, Model, find_model, packaged

FORMAT = "ar-sdk-weights/1"


def find_weights(model: str | os.PathLike[str]) -> Path:
    """The weight file of a model that is one network."""
    record = find_model(model)
    if record.kind == "sam" or record.path is None:
        raise ValueError(
            f"{model} is built on SAM 2.1, and is not one network: choose {DEFAULT_MODEL} or a weight file."
        )
    return record.path


def int8_path(weights: Path) -> Path:
    """Where the quantised graph made from these weights is kept."""
    return weights.with_suffix(".int8.onnx")


def guard_path(weights: Path) -> Path:
    """Where the guard that was fitted to these weights is kept."""
    return weights.with_suffix(".guard.safetensors")


def find_guard(model: Model) -> Path:
    """The model's own guard if it has one, or else the default model's."""
    own = guard_path(model.path) if model.path and model.path.is_file() else None
    return own if own and own.exists() else guard_path(find_weights(DEFAULT_MODEL))


def int8_marks(weights: Path) -> dict[str, str]:
    """What a quantised graph says of itself. `graph` counts the changes to its inputs, outputs and range."""
    return {"weights": digest(weights), "graph": "3"}


def digest(weights: Path) -> str:
    return hashlib.sha256(weights.read_bytes()).hexdigest()


def write_weights(path: Path, config: Config, tensors: dict[str, np.ndarray]) -> None:
    """Kernels are stored in half precision. Normalisation statistics, which can be too small for it, are not."""
    stored = {name: np.array(t, np.float16 if t.ndim > 1 else t.dtype, order="C") for name, t in tensors.items()}
    with replacing(path) as temporary:
        temporary.write_bytes(save(stored, {"format": FORMAT, "config": json.dumps(asdict(config))}))


def graph_path(config: Config, tensors: Mapping[str, Any], step: str) -> Path:
    """Where the package keeps a step's graph for every network with just this Config and shapes, if it has one.

    No step runs the segmenter, so a network has the same graphs with one or without.
    """
    shapes = [(name, tensors[name].shape) for name in sorted(tensors) if not name.startswith("segmenter.")]
    mark = hashlib.sha256(json.dumps([asdict(replace(config, segmenter=False)), shapes]).encode()).hexdigest()[:8]
    return packaged(f"{config.backbone}-{mark}.{step}.onnx")


def read_weights(path: Path) -> tuple[Config, dict[str, np.ndarray]]:
    try:
        with safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            if metadata.get("format") != FORMAT:
                raise ValueError(f"its format is {metadata.get('format')!r}, and this release reads {FORMAT!r}")
            config = Config(**json.loads(metadata["config"]))
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        tensors = {name: t.astype(np.float32) if t.dtype == np.float16 else t for name, t in tensors.items()}
        if not all(np.isfinite(tensor).all() for tensor in tensors.values()):
            raise ValueError("some of its weights are not finite")
    except (SafetensorError, ValueError, TypeError, KeyError) as error:
        raise ValueError(
            f"{path} is not a usable weight file ({error}). Pass one that `ar-sdk train` wrote."
        ) from error
    return config, tensors
