"""Finds and opens ONNX graphs: those in the package, those beside a weight file, and those exported on first use."""

import contextlib
import os
import re
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np

from ar_sdk import __version__
from ar_sdk.core.extras import naming_extra
from ar_sdk.engines.runtime import onnxruntime
from ar_sdk.io.atomic import replacing
from ar_sdk.models.registry import OFFICIAL_SUFFIXES
from ar_sdk.models.weight_files import digest, graph_path, int8_marks, int8_path, read_weights

CV_CPU_AVX2 = 11
"""OpenCV's number for that instruction set. Its Python module has no name for it."""


def prefers_int8() -> bool:
    """Whether this CPU is of a kind on which int8 has been measured to be the faster."""
    return cv2.checkHardwareSupport(CV_CPU_AVX2)


def open_session(
    graph: bytes, threads: int, tensors: dict[str, np.ndarray] | None = None
) -> onnxruntime.InferenceSession:
    """Load a graph. `tensors` supplies the weights of one that only names them."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    options.add_session_config_entry("session.force_spinning_stop", "1")  # between calls the cores are the host's
    names = {name.decode() for name in re.findall(rb"network\.([\w.]+)", graph)} & set(tensors) if tensors else set()
    if tensors and names:
        values = [onnxruntime.OrtValue.ortvalue_from_numpy(tensors[name]) for name in names]
        options.add_external_initializers([f"network.{name}" for name in names], values)
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


def cached_graph(name: str, export: Callable[[], bytes]) -> bytes:
    """The graph that `export` makes, kept on disk for later runs. `name` must differ wherever the graph does."""
    caches = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    path = Path(os.environ.get("AR_SDK_CACHE") or caches / "ar-sdk").expanduser() / __version__ / f"{name}.onnx"
    if path.is_file():
        return path.read_bytes()
    graph = export()
    with contextlib.suppress(OSError), replacing(path) as temporary:  # a read-only home costs only the next export
        temporary.write_bytes(graph)
    return graph


def float_session(weights: Path, step: str, threads: int) -> onnxruntime.InferenceSession:
    """One step of a network in float32: from a packaged graph if one fits, or else from an export."""
    if weights.suffix not in OFFICIAL_SUFFIXES:
        config, tensors = read_weights(weights)
        if (graph := graph_path(config, tensors, step)).exists():
            return open_session(graph.read_bytes(), threads, tensors)

    @naming_extra()
    def export() -> bytes:
        from ar_sdk.export.graphs import export_step
        from ar_sdk.networks.storage import load_network

        return export_step(load_network(weights), step).SerializeToString()

    return open_session(cached_graph(f"{digest(weights)[:32]}.{step}", export), threads)


def int8_session(weights: Path, threads: int) -> onnxruntime.InferenceSession | None:
    """The quantised `locate`, if one was made from these weights, and has today's range and outputs."""
    if not int8_path(weights).exists():
        return None
    session = open_session(int8_path(weights).read_bytes(), threads)
    return session if int8_marks(weights).items() <= session.get_modelmeta().custom_metadata_map.items() else None
