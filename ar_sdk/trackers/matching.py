"""Where the last frame's pixels of an object have gone. It costs a twentieth of a pass, and tells where to make it."""

import math

import cv2
import numpy as np

from ar_sdk.core.boxes import Box
from ar_sdk.core.crops import resample
from ar_sdk.core.frames import Frame

CELLS = 16
"""The side of a square object's patch, and how far it is looked for in each direction."""
PULL = 0.5
"""The correlation that a place gives up for lying a whole box from where the object is expected."""
_STEPS = np.linspace(-1, 1, 2 * CELLS + 1, dtype=np.float32)
_PENALTY = PULL * np.hypot(_STEPS, _STEPS[:, None])


def take_patch(frame: Frame, box: Box) -> np.ndarray:
    stretch = min(max(math.sqrt(box.w / box.h), 1 / 4), 4)
    return resample(frame, box, (round(CELLS * stretch), round(CELLS / stretch)), 2)


def match(frame: Frame, patch: np.ndarray, guess: Box) -> tuple[Box, float]:
    """`guess` moved to where the patch fits best, and the correlation there."""
    rows, columns = patch.shape[:2]
    x, y, size = guess.w / columns, guess.h / rows, (columns + 2 * CELLS, rows + 2 * CELLS)
    window = Box.from_centre(*guess.centre, x * size[0], y * size[1])
    correlations = cv2.matchTemplate(resample(frame, window, size, 2), patch, cv2.TM_CCOEFF_NORMED)
    column, row = cv2.minMaxLoc(correlations - _PENALTY)[3]
    across, down = _summit(correlations[row], column), _summit(correlations[:, column], row)
    moved = guess._replace(x=guess.x + x * (across - CELLS), y=guess.y + y * (down - CELLS))
    return moved, float(correlations[row, column])


def _summit(values: np.ndarray, index: int) -> float:
    """The top of the parabola through a value and its neighbours."""
    if not 0 < index < len(values) - 1:
        return index
    before, at, after = values[index - 1 : index + 2].tolist()
    return index + min(max((after - before) / max(4 * at - 2 * before - 2 * after, 1e-3), -0.5), 0.5)
