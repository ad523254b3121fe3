"""Any tracker in got10k's experiments (https://github.com/got-10k/toolkit)."""

from typing import Any

import numpy as np

from ar_sdk.adapters.got10k import run_name, track_files
from ar_sdk.adapters.wrapping import adapt
from ar_sdk.core.frames import as_frame
from ar_sdk.trackers.base import Tracking


class Got10kTracker:
    """A tracker of one object, wrapped or not, or a `Follower`, as got10k's experiments call it.

    It is refined only if it was wrapped. A frame without a box repeats the last one.
    """

    track = track_files

    def __init__(self, tracker: Any, name: str | None = None, is_deterministic: bool = True) -> None:
        self.tracking = tracker if isinstance(tracker, Tracking) else adapt(tracker, None)
        self.name = name or run_name(type(getattr(self.tracking, "host", tracker)).__name__, self.tracking)
        self.is_deterministic = is_deterministic

    def init(self, image: Any, box: Any) -> None:
        self.tracking.start(as_frame(image), box)
        self._box = box

    def update(self, image: Any) -> np.ndarray:
        self._box = self.tracking.advance(as_frame(image)).box or self._box
        return np.array(self._box, float)
