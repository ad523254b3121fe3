"""When SAM overrules the mixer.

The mixer was fitted to `fast`, so it doubts a box that strays far from a smooth tracker's. SAM errs less on an object
that it outlines. If it keeps disagreeing with the tracker by more than its own score explains, the tracker is wrong.
"""

import numpy as np

from ar_sdk.core.boxes import Box
from ar_sdk.engines.base import Prediction

RATE = 0.1
"""The newest frame's weight in the lead."""
LEADS = (0.025, 0.09)
"""Between these leads, the last word passes from the mixer to SAM."""
GOOD_SCORES = (0.78, 0.85)
"""Between these scores of the tracker's, it passes back."""


def next_lead(lead: float, found: Prediction, coarse: Box) -> float:
    """A running mean of the IoU by which SAM's box is expected to beat the tracker's."""
    return lead + RATE * (found.authority * (found.score - found.box.iou(coarse)) - lead)


def overruling(lead: float, coarse_score: float) -> float:
    """How much of the correction that the mixer withholds is made all the same."""
    if lead <= LEADS[0]:
        return 0.0
    return float(np.interp(lead, LEADS, (0, 1)) * np.interp(coarse_score, GOOD_SCORES, (1, 0)))
