"""Alpha-Refine as an engine: crop, run the network on a backend, and map the answer back to the frame."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Generic, NamedTuple, TypeAlias, TypeVar, cast

import cv2
import numpy as np

from ar_sdk.core.boxes import Box
from ar_sdk.core.crops import aligned_crop, crop, to_frame, to_window
from ar_sdk.core.frames import Frame
from ar_sdk.core.results import Branch
from ar_sdk.engines.base import Engine, Prediction, Query
from ar_sdk.engines.colours import sharpened
from ar_sdk.models.config import BRANCHES, GRID, WINDOW

if TYPE_CHECKING:
    from torch import Tensor

DIM = 180
"""A crop whose brightest value is below this is brightened until it reaches it."""
FRESH_SHARE = 0.7
"""How much of a renewed template is the fresh view, where the network takes only one."""

Array = TypeVar("Array")
AnyArray: TypeAlias = "np.ndarray | Tensor"


class Backend(ABC, Generic[Array]):
    """A network's three steps on some runtime. Only the feature maps are that runtime's kind of array."""

    size: int  # the crop's side
    template_channels: int  # of all the templates that it takes
    precision: str
    batch: int  # the most crops worth running at once
    threads = 1  # how many copies of `one_thread` can run side by side

    def one_thread(self) -> "Backend[Array]":
        """The same network, which runs on its caller's thread alone."""
        return self

    @abstractmethod
    def locate(self, crops: np.ndarray, templates: np.ndarray) -> tuple[list[list[float]], Array, Array]:
        """For each crop its corners, score, presence, deviations and branch; then the keys and the fused maps."""

    @abstractmethod
    def pool(self, keys: Array, corners: Sequence[float]) -> np.ndarray:
        """The template (1, C, GRID, GRID) of what lies between those corners of one crop."""

    @abstractmethod
    def segment(self, crops: np.ndarray, fused: Array) -> np.ndarray:
        """Mask logits (N, h, w)."""

    def locate_tensor(self, frame: Frame, boxes: "Tensor", templates: Sequence[np.ndarray]) -> "Tensor":
        """See `Engine.predict_tensor`."""
        raise ValueError("On a CPU, refine_tensor needs runtime='torch'.")


class NetworkFeatures(NamedTuple):
    """Each is a batch of one."""

    crop: np.ndarray
    keys: AnyArray
    fused: AnyArray


NetworkTemplate: TypeAlias = np.ndarray
"""(C, GRID, GRID) for the trusted view and then, if the network takes one, for the recent view."""


def _stack(arrays: Sequence[np.ndarray]) -> np.ndarray:
    return arrays[0][None] if len(arrays) == 1 else np.stack(arrays)


class NetworkEngine(Engine[NetworkTemplate, NetworkFeatures]):
    def __init__(self, backend: Backend, views: int = 1) -> None:
        self.backend, self._views = backend, views
        self._workers = ThreadPoolExecutor(backend.threads, "ar-sdk")
        self._blank = np.zeros((backend.template_channels, GRID, GRID), np.float32)

    def _crop(self, frame: Frame, box: Box) -> tuple[np.ndarray, Box]:
        pixels, window = aligned_crop(frame, box.scaled(WINDOW), self.backend.size)
        if 0 < (peak := int(pixels.max())) < DIM:
            pixels = cv2.convertScaleAbs(pixels, alpha=DIM / peak)
        return pixels, window

    def template(self, frame: Frame, box: Box) -> NetworkTemplate:
        """The recent view starts as a copy. It is never cut round the network's own answers, which made it drift."""
        (prediction,) = self.predict(frame, [Query(box, self._blank)])
        view = self.backend.pool(prediction.features.keys, to_window(box, prediction.window))[0]
        return np.concatenate([view] * self._views)

    def pair(self, trusted: NetworkTemplate, other: NetworkTemplate) -> NetworkTemplate:
        if self._views == 1:
            return trusted
        return np.concatenate([np.split(each, 2)[0] for each in (trusted, other)])

    def renew(self, trusted: NetworkTemplate, frame: Frame, box: Box) -> NetworkTemplate:
        """`trusted` with a view of `box`, which a better model vouches for. A network with one view gets a blend."""
        fresh = self.template(frame, box)
        if self._views > 1:
            return self.pair(trusted, fresh)
        return trusted + FRESH_SHARE * (fresh - trusted)

    def predict(self, frame: Frame, queries: Sequence[Query]) -> list[Prediction[NetworkFeatures]]:
        backend = self.backend
        # Threads that each crop and run a batch never wait for one another. Only an array is safe to crop so.
        if 1 < backend.threads <= len(queries) and isinstance(frame.pixels, np.ndarray):
            count = backend.threads * math.ceil(len(queries) / backend.threads / backend.batch)
            batches = [queries[i * len(queries) // count : (i + 1) * len(queries) // count] for i in range(count)]
            answers = self._workers.map(partial(self._predict, backend.one_thread(), frame), batches)
        else:
            batches = [queries[start : start + backend.batch] for start in range(0, len(queries), backend.batch)]
            answers = map(partial(self._predict, backend, frame), batches)
        return list(chain.from_iterable(answers))

    def _predict(self, backend: Backend, frame: Frame, queries: Sequence[Query]) -> list[Prediction[NetworkFeatures]]:
        crops, windows = zip(*(self._crop(frame, query.box) for query in queries), strict=True)
        rows, keys, fused = backend.locate(_stack(crops), _stack([query.template for query in queries]))
        predictions = []
        for i, (row, window) in enumerate(zip(rows, windows, strict=True)):
            features = NetworkFeatures(crops[i][None], keys[i : i + 1], fused[i : i + 1])
            box, branch = to_frame(row[:4], window), cast(Branch, BRANCHES[int(row[10])])
            deviations = row[6] * window.w, row[7] * window.h, row[8] * window.w, row[9] * window.h
            predictions.append(Prediction(box, row[4], row[5], branch, window, features, deviations))
        return predictions

    def mask_logits(self, prediction: Prediction[NetworkFeatures]) -> np.ndarray:
        crops, _, fused = prediction.features
        return sharpened(self.backend.segment(crops, fused)[0], crops[0])

    def predict_tensor(self, frame: Frame, boxes: "Tensor", templates: Sequence[NetworkTemplate]) -> "Tensor":
        return self.backend.locate_tensor(frame, boxes, templates)


class OfficialEngine(NetworkEngine):
    """Crops as the original code does, since its weights were trained on that, and leaves its masks as they are."""

    predict_tensor = Engine.predict_tensor  # whose crops would be ours

    def mask_logits(self, prediction: Prediction[NetworkFeatures]) -> np.ndarray:
        return self.backend.segment(prediction.features.crop, prediction.features.fused)[0]

    def _crop(self, frame: Frame, box: Box) -> tuple[np.ndarray, Box]:
        # The pixels come from a rounded origin, but the answer is mapped back from the unrounded one.
        (width, height), size, w, h = frame.size, self.backend.size, math.ceil(2 * box.w), math.ceil(2 * box.h)
        window = Box(box.x - box.w / 2, box.y - box.h / 2, w, h)
        x, y = round(box.centre[0] - w / 2), round(box.centre[1] - h / 2)
        left, top = max(x, 0), max(y, 0)
        right, bottom = min(x + w, width - 1), min(y + h, height - 1)  # the original loses the last pixel
        if right <= left or bottom <= top or w * h > 9 * width * height:  # where it fails or runs out of memory
            return crop(frame, window, size), window
        pixels = frame.to_rgb(frame.region(left, top, right, bottom))
        padded = cv2.copyMakeBorder(pixels, top - y, y + h - bottom, left - x, x + w - right, cv2.BORDER_CONSTANT)
        return cv2.resize(padded, (size, size)), window
