"""The network's exported graphs in ONNX Runtime: the CPU's tuned path. It imports no torch."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from ar_sdk.core.boxes import Box
from ar_sdk.core.frames import Frame
from ar_sdk.engines.network import host_crops
from ar_sdk.engines.onnx_graphs import float_graph, quickest_locate
from ar_sdk.engines.runtime import onnxruntime


class OnnxSteps:
    batch = 8  # more would spill out of the cache

    def __init__(self, weights: Path, threads: int, quantised: bool) -> None:
        self._weights, self._threads = weights, threads
        self._locate, self.precision = (
            quickest_locate(weights, threads) if quantised else (float_graph(weights, "locate")(threads), "float32")
        )
        self._pool = float_graph(weights, "pool")(1)
        crops, reference = self._locate.get_inputs()
        self.size, self.key_channels = crops.shape[1], reference.shape[1]

    @cached_property
    def _segment(self) -> onnxruntime.InferenceSession:
        return float_graph(self._weights, "segment")(self._threads)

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
