"""The learned part of the guard: how good the tracker is, and how far to move each side towards the network's.

It is a small recurrent network with a state for each side of the box. The sides share their weights. It sees no
pixels, only how the two boxes differ and move, and how sure the network is.
"""

import math
from collections.abc import Mapping
from functools import lru_cache
from operator import sub
from pathlib import Path
from types import ModuleType
from typing import Any, Literal, NamedTuple

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from ar_sdk.core.boxes import Box
from ar_sdk.engines.base import Prediction
from ar_sdk.io.atomic import replacing

Trust = Literal["auto", "low", "high"]
FORMAT = "ar-sdk-guard/1"
CUES, MEMORY, HIDDEN = 24, 12, 48
SHAPES = {"read": (CUES + MEMORY, 3 * HIDDEN), "think": (HIDDEN, HIDDEN), "answer": (HIDDEN, 2 * MEMORY + 2)}
TRUST_CUES = slice(-2, None)
SIGNED_CUES = [0, 4, 5]
"""The gap, and the two boxes' motion."""
SCENE_CUES = [3, 14, 15, 17]
"""The deviation, score, presence and size, whose usual levels tell one sequence from another."""
OUTWARDS = (-1, -1, 1, 1)
GATHER = np.stack([np.eye(4), np.roll(np.eye(4), 2, 1), np.full((4, 4), 0.25)], 2).reshape(4, 12).astype(np.float32)
"""Gives each side its own reading, the opposite side's and the mean of all four."""


class Sides(NamedTuple):
    """The tracker's and the network's left, top, right and bottom in one frame, and how far each has just moved."""

    coarse: tuple[float, ...]
    found: tuple[float, ...]
    coarse_motion: tuple[float, ...] = (0.0,) * 4
    found_motion: tuple[float, ...] = (0.0,) * 4
    age: int = 0

    def next(self, coarse: Box, found: Box) -> "Sides":
        theirs, ours = coarse.corners, found.corners
        moved = tuple(map(sub, theirs, self.coarse)), tuple(map(sub, ours, self.found))
        return Sides(theirs, ours, *moved, self.age + 1)


def read_cues(
    last: Sides, now: Sides, prediction: Prediction, frame_size: tuple[int, int], crowded: bool, trust: Trust
) -> np.ndarray:
    """The evidence (4, CUES) for each side. Lengths are relative to the box, and outwards is positive."""
    coarse, found, before = (Box.from_corners(*each) for each in (now.coarse, now.found, last.coarse))
    wider, taller = math.log(coarse.w / before.w), math.log(coarse.h / before.h)
    common = (
        300 * abs(wider - taller),  # many rough trackers never change their box's shape
        100 * abs(wider + taller),
        now.coarse == last.coarse,
        6 * (prediction.score - 0.7),
        30 * (1 - prediction.presence),
        5 * (coarse.iou(found) - 0.7),
        20 / math.sqrt(coarse.w * coarse.h),
        16 / (now.age + 8),
        4 / now.age**2,
        1.0,
        crowded,  # then the boxes are a detector's, and so the first is no better than the rest
        trust == "low",
        trust == "high",
    )
    rows = []
    for side, sign in enumerate(OUTWARDS):
        unit = 200 / (coarse[2 + side % 2] + found[2 + side % 2])  # so lengths are in hundredths of the box
        edge = 0 if side < 2 else frame_size[side - 2]
        gap, deviation = sign * (now.found[side] - now.coarse[side]), prediction.deviations[side] + 1e-3
        theirs, ours = now.coarse_motion[side], now.found_motion[side]
        own = (
            gap * unit / 3,
            abs(gap) * unit / 3,
            abs(gap) / deviation / 2,
            deviation * unit / 3,
            sign * theirs * unit / 2,
            sign * ours * unit / 2,
            abs(theirs - ours) * unit,
            abs(theirs - last.coarse_motion[side]) * unit,
            abs(ours - last.found_motion[side]) * unit,
            sign * (edge - now.found[side]) * unit < 2,
            sign * (edge - now.coarse[side]) < 0,
        )
        rows.append(own + common)
    return np.arcsinh(np.array(rows, np.float32))


class Mixer(NamedTuple):
    """The weights. They are numpy arrays, except while they are being fitted."""

    read: Any
    think: Any
    answer: Any
    gather: Any = GATHER

    def step(self, cues: Any, memory: Any, library: ModuleType = np) -> tuple[Any, Any, Any]:
        """From cues (..., 4, CUES) and the memory (..., 4, MEMORY): the share of the way to move each side, each
        side's estimate of the tracker's IoU with the truth, and the new memory."""
        readings = library.concatenate([cues, memory], axis=-1) @ self.read
        hidden = library.tanh(self.gather @ readings.reshape(*cues.shape[:-2], 12, HIDDEN))
        out = 0.5 + 0.5 * library.tanh((hidden + library.tanh(hidden @ self.think)) @ self.answer)
        gate, news = out[..., :MEMORY], 4 * out[..., MEMORY:-2] - 2
        return out[..., -2], out[..., -1], memory + gate * gate * (news - memory)


def write_mixer(path: Path, weights: Mapping[str, np.ndarray]) -> None:
    with replacing(path) as temporary:
        temporary.write_bytes(save(dict(weights), {"format": FORMAT}))


def read_mixer(path: Path) -> Mixer:
    return _read(path, path.stat().st_mtime_ns)


@lru_cache(maxsize=8)
def _read(path: Path, modified: int) -> Mixer:
    try:
        with safe_open(path, "numpy") as file:
            if (stored := (file.metadata() or {}).get("format")) != FORMAT:
                raise ValueError(f"its format is {stored!r}, and this release reads {FORMAT!r}")
            weights = {name: file.get_tensor(name) for name in SHAPES}
        if any(weights[name].shape != shape or not np.isfinite(weights[name]).all() for name, shape in SHAPES.items()):
            raise ValueError("its weights have the wrong shapes, or are not finite")
    except (SafetensorError, ValueError) as error:
        raise ValueError(f"{path} is not a usable guard ({error}). Run `ar-sdk fit-guard` again.") from error
    return Mixer(**weights)
