"""The network's exported graphs in ONNX Runtime: the CPU's tuned path. It imports no torch."""

import re
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
from numpy._core._multiarray_umath import __cpu_features__

from ar_sdk.boxes import Box
from ar_sdk.engines.network import host_crops
from ar_sdk.engines.runtime import onnxruntime
from ar_sdk.frames import Frame


def has_fast_int8() -> bool:
    """Without VNNI, int8 is slower than float32, and its sums can saturate."""
    return bool(__cpu_features__.get("AVX512VNNI"))


def open_session(
    graph: bytes, threads: int, tensors: dict[str, np.ndarray] | None = None
) -> onnxruntime.InferenceSession:
    """Load a graph. `tensors` supplies the weights of one that only names them."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    options.add_session_config_entry(
        "session.force_spinning_stop", "1"
    )  # between calls the cores are the host tracker's
    names = {name.decode() for name in re.findall(rb"network\.([\w.]+)", graph)} & set(tensors) if tensors else set()
    if tensors and names:
        values = [onnxruntime.OrtValue.ortvalue_from_numpy(tensors[name]) for name in names]
        options.add_external_initializers([f"network.{name}" for name in names], values)
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


class OnnxSteps:
    batch = 8  # more would spill out of the cache

    def __init__(self, session: Callable[[str], onnxruntime.InferenceSession]) -> None:
        self._session, self._locate, self._pool = session, session("locate"), session("pool")
        self.precision = "int8" if "weights" in self._locate.get_modelmeta().custom_metadata_map else "float32"
        crops, reference = self._locate.get_inputs()
        self.size, self.key_channels = crops.shape[1], reference.shape[1]

    @cached_property
    def _segment(self) -> onnxruntime.InferenceSession:
        return self._session("segment")

    def crops(self, frame: Frame, windows: Sequence[Box]) -> np.ndarray:
        return host_crops(frame, windows, self.size)

    def stack(self, arrays: Sequence[np.ndarray]) -> np.ndarray:
        return arrays[0][None] if len(arrays) == 1 else np.stack(arrays)

    def locate(self, crops: np.ndarray, references: np.ndarray) -> tuple[list[list[float]], np.ndarray, np.ndarray]:
        boxes, scores, branches, keys, fused = self._locate.run(None, {"crops": crops, "reference": references})
        return np.concatenate([boxes, scores, branches[:, None]], 1).tolist(), keys, fused

    def pool(self, keys: np.ndarray, corners: Sequence[float]) -> np.ndarray:
        return self._pool.run(None, {"keys": keys, "boxes": np.array([corners], np.float32)})[0]

    def segment(self, crops: np.ndarray, fused: np.ndarray) -> np.ndarray:
        return self._segment.run(None, {"crops": crops, "fused": fused})[0]
