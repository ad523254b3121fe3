"""The network's exported graphs in ONNX Runtime: the CPU's tuned path. It imports no torch."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from ar_sdk.engines.network import Backend
from ar_sdk.engines.onnx_graphs import float_session, int8_session
from ar_sdk.engines.runtime import onnxruntime


class OnnxBackend(Backend[np.ndarray]):
    batch = 8  # more would spill out of the cache

    def __init__(self, weights: Path, threads: int, int8: bool) -> None:
        """With `int8` it uses the weights' quantised graph, if they have one."""
        self._weights, self._threads = weights, threads
        quantised = int8_session(weights, threads) if int8 else None
        self._locate = quantised or float_session(weights, "locate", threads)
        self._pool = float_session(weights, "pool", 1)
        crops, templates = self._locate.get_inputs()
        self.size, self.template_channels = crops.shape[1], templates.shape[1]
        self.precision = "int8" if quantised else "float32"

    @cached_property
    def _segment(self) -> onnxruntime.InferenceSession:
        return float_session(self._weights, "segment", self._threads)

    def locate(self, crops: np.ndarray, templates: np.ndarray) -> tuple[list[list[float]], np.ndarray, np.ndarray]:
        *columns, branches, keys, fused = self._locate.run(None, {"crops": crops, "reference": templates})
        return np.concatenate([*columns, branches[:, None]], 1).tolist(), keys, fused

    def pool(self, keys: np.ndarray, corners: Sequence[float]) -> np.ndarray:
        return self._pool.run(None, {"keys": keys, "boxes": np.array([corners], np.float32)})[0]

    def segment(self, crops: np.ndarray, fused: np.ndarray) -> np.ndarray:
        return self._segment.run(None, {"crops": crops, "fused": fused})[0]
