"""Finds the quickest ONNX graph for each step of a weight file, on this CPU."""

import re
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from numpy._core._multiarray_umath import __cpu_features__

from ar_sdk.engines.runtime import onnxruntime
from ar_sdk.models.config import Config
from ar_sdk.models.weight_files import OFFICIAL_SUFFIXES, digest, graph_path, int8_path, read_weights

Opener = Callable[[int], onnxruntime.InferenceSession]
"""Opens a graph with that many threads."""
MIN_GAIN = 1.25
"""What int8 has to gain: enough that noise alone does not choose it."""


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


def float_graph(weights: Path, step: str) -> Opener:
    """A packaged graph that fits the weights, or else an export, which takes seconds."""
    if weights.suffix not in OFFICIAL_SUFFIXES and (opener := _packaged(*read_weights(weights), step)):
        return opener
    from ar_sdk.networks.storage import load_network
    from ar_sdk.networks.winograd import use_winograd

    network = load_network(weights)
    if step == "locate":
        use_winograd(network)
    if opener := _packaged(network.config, {name: t.numpy() for name, t in network.state_dict().items()}, step):
        return opener
    from ar_sdk.export.graphs import export_step

    return partial(open_session, export_step(network, step).SerializeToString())


def _packaged(config: Config, tensors: dict[str, np.ndarray], step: str) -> Opener | None:
    graph = graph_path(config, tensors, step)
    return partial(open_session, graph.read_bytes(), tensors=tensors) if graph.exists() else None


def quickest_locate(weights: Path, threads: int) -> tuple[onnxruntime.InferenceSession, str]:
    """With its precision: int8, if these weights have such a graph and this CPU runs it rightly and quickly."""
    if not int8_path(weights).exists():
        return float_graph(weights, "locate")(threads), "float32"
    quantised = partial(open_session, int8_path(weights).read_bytes())
    session = quantised(threads)
    marks = session.get_modelmeta().custom_metadata_map
    current = marks.get("weights") == digest(weights)
    if current and __cpu_features__.get("AVX512VNNI"):
        return session, "int8"
    # Without VNNI full-range weights overflow, and no flag tells a quick integer unit from a slow one.
    exact = float_graph(weights, "locate")
    if current and marks.get("range") == "reduced" and _gain(exact(1), quantised(1)) > MIN_GAIN:
        return session, "int8"
    return exact(threads), "float32"


def _gain(*sessions: onnxruntime.InferenceSession) -> float:
    """float32's best time over int8's. They take turns on one thread, where other programs disturb them least."""
    crops, reference = ((1, *each.shape[1:]) for each in sessions[0].get_inputs())
    feed = {"crops": np.zeros(crops, np.uint8), "reference": np.zeros(reference, np.float32)}
    timers = [timeit.Timer(partial(session.run, None, feed)) for session in sessions]
    exact, rounded = np.min([[timer.timeit(1) for timer in timers] for _ in range(6)], 0)
    return float(exact / rounded)
