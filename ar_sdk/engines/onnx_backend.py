"""The network's exported graphs in ONNX Runtime: the CPU's tuned path. It imports no torch."""

import math
import time
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from ar_sdk.engines.network import Backend
from ar_sdk.engines.onnx_graphs import float_session, int8_session
from ar_sdk.engines.runtime import onnxruntime

STALL = 3
"""A pass that takes this many times as long as the quickest has waited for a core."""
STALLS, FORGET = 2.5, 0.97
"""The cores are contended when this many passes have stalled, counting each less as it grows older."""
REST = 1000
"""The passes that then run on one thread, before the others are tried again."""


class Contention:
    """Notices when other work wants the cores. Threads that share a pass would then spin, waiting for one another."""

    def __init__(self) -> None:
        self._quickest, self._stalls, self._rest = math.inf, 0.0, 0

    def allows_sharing(self) -> bool:
        self._rest = max(self._rest - 1, 0)
        return not self._rest

    def record(self, seconds: float) -> None:
        """Take the time of a shared pass, for each crop."""
        self._quickest = min(self._quickest, seconds)
        self._stalls = FORGET * self._stalls + (seconds > STALL * self._quickest)
        if self._stalls > STALLS:
            self._stalls, self._rest = 0.0, REST


class OnnxBackend(Backend[np.ndarray]):
    batch = 8  # more would spill out of the cache

    def __init__(self, weights: Path, threads: int, int8: bool) -> None:
        """With `int8` it uses the weights' quantised graph, if they have one."""
        self._weights, self.threads, self._int8 = weights, threads, int8
        quantised = int8_session(weights, threads) if int8 else None
        self._locate = quantised or float_session(weights, "locate", threads)
        self._pool = float_session(weights, "pool", 1)
        crops, templates = self._locate.get_inputs()
        self.size, self.template_channels = crops.shape[1], templates.shape[1]
        self.precision = "int8" if quantised else "float32"
        self._contention = Contention()

    @cached_property
    def _segment(self) -> onnxruntime.InferenceSession:
        return float_session(self._weights, "segment", self.threads)

    @cached_property
    def _single(self) -> "OnnxBackend":
        return OnnxBackend(self._weights, 1, self._int8)

    def one_thread(self) -> "OnnxBackend":
        return self._single

    def locate(self, crops: np.ndarray, templates: np.ndarray) -> tuple[list[list[float]], np.ndarray, np.ndarray]:
        # Only int8 gives the same answer to the last bit on any number of threads.
        if self.threads > 1 and self.precision == "int8" and not self._contention.allows_sharing():
            return self._single.locate(crops, templates)
        began = time.perf_counter()
        *columns, branches, keys, fused = self._locate.run(None, {"crops": crops, "reference": templates})
        self._contention.record((time.perf_counter() - began) / len(crops))
        return np.concatenate([*columns, branches[:, None]], 1).tolist(), keys, fused

    def pool(self, keys: np.ndarray, corners: Sequence[float]) -> np.ndarray:
        return self._pool.run(None, {"keys": keys, "boxes": np.array([corners], np.float32)})[0]

    def segment(self, crops: np.ndarray, fused: np.ndarray) -> np.ndarray:
        return self._segment.run(None, {"crops": crops, "fused": fused})[0]
