"""Uses each batch several times, since a GPU trains far faster than its host can render scenes."""

from collections import deque

import numpy as np
import torch

from ar_sdk.training.batches import Batch

KEPT = 1000
"""Batches kept on the device. A crop that comes back after hundreds of steps is nearly as good as a new one."""


class Replay:
    """Joins each new batch with `reuse` - 1 earlier ones, some of them mirrored. A resumed run starts with none."""

    def __init__(self, reuse: int, seed: int) -> None:
        self._reuse, self._rng = reuse, np.random.default_rng(seed)
        self._kept: deque[Batch] = deque(maxlen=KEPT * (reuse > 1))

    def __call__(self, batch: Batch) -> Batch:
        if self._reuse == 1:
            return batch
        self._kept.append(batch)
        earlier = [self._kept[index] for index in self._rng.integers(len(self._kept), size=self._reuse - 1)]
        return _joined([batch, *(each if i % 3 == 2 else _mirrored(each) for i, each in enumerate(earlier))])


def _mirrored(batch: Batch) -> Batch:
    left, top, right, bottom = batch.boxes.unbind(1)
    boxes = torch.stack([1 - right, top, 1 - left, bottom], 1)
    return batch._replace(crops=batch.crops.flip(2), masks=batch.masks.flip(2), boxes=boxes)


def _joined(batches: list[Batch]) -> Batch:
    size = len(batches[0].crops)
    shifted = [
        each._replace(**{name: getattr(each, name) + i * size for name in ("trusted", "recent", "searched")})
        for i, each in enumerate(batches)
    ]
    return Batch(*map(torch.cat, zip(*shifted, strict=True)))
