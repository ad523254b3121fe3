"""got10k (https://github.com/got-10k/toolkit): its own trackers refined, and any tracker in its experiments."""

import time
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from ar_sdk.adapters.base import Adapter, Feedback
from ar_sdk.core.boxes import Box
from ar_sdk.core.frames import as_frame
from ar_sdk.models.registry import DEFAULT_MODEL
from ar_sdk.refinement.refiner import Refiner
from ar_sdk.trackers.base import Tracked, Tracking


def _run_name(base: str, tracking: Tracking) -> str:
    """got10k skips a sequence that has results under the tracker's name, so each set-up needs its own."""
    if tracking.refiner is None:
        return base
    model = tracking.refiner.spec.label
    suffixes = [model] * (model != DEFAULT_MODEL) + ["raw"] * (not tracking.refiner.guard)
    suffixes += {True: [], False: ["output"], "force": ["forced"]}[getattr(tracking, "feedback", True)]
    return "-".join([f"{base}+AR", *suffixes])


class _SequenceLoop:
    def init(self, image: Any, box: Any) -> Any:
        raise NotImplementedError

    def update(self, image: Any) -> Any:
        raise NotImplementedError

    def track(self, img_files: Sequence[str], box: Any, visualize: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """Boxes (frames, 4) and seconds (frames,) for a whole sequence."""
        boxes, seconds = np.tile(np.asarray(box, float), (len(img_files), 1)), np.zeros(len(img_files))
        for index, file in enumerate(img_files):
            with Image.open(file) as opened:
                image = opened.convert("RGB")
            began = time.perf_counter()
            if index:
                boxes[index] = self.update(image)
            else:
                self.init(image, box)
            seconds[index] = time.perf_counter() - began
            if visualize:
                from got10k.utils.viz import show_frame

                show_frame(image, boxes[index])
        return boxes, seconds


class Got10kAdapter(_SequenceLoop, Adapter):
    """got10k defines no tracker state, so there is feedback only if the tracker has a `set_box(box)`."""

    name = ""

    def __init__(self, host: Any, refiner: Refiner | None, feedback: Feedback = True) -> None:
        super().__init__(host, refiner, feedback)
        self.name = _run_name(getattr(host, "name", type(host).__name__), self)

    def init(self, image: Any, box: Any) -> Any:
        self._begin(image, box)
        return self.host.init(image, box)

    def update(self, image: Any) -> Any:
        reported = self.host.update(image)
        box = self._refine(image, reported, lost=False)
        return reported if box is None else np.array(box)

    def _write(self, image: Any, box: Box) -> None:
        if hasattr(self.host, "set_box"):
            self.host.set_box(box)

    def start(self, frame: Any, box: Any) -> None:
        self.init(Image.fromarray(as_frame(frame).rgb()), np.array(box))

    def advance(self, frame: Any) -> Tracked:
        self.update(Image.fromarray(as_frame(frame).rgb()))
        return self.last


class Got10kTracker(_SequenceLoop):
    """Any tracker that `ar_sdk.wrap` takes or returns, or a `Follower`, as got10k's experiments call it.

    It is refined only if it was wrapped. A frame without a box repeats the last one.
    """

    def __init__(self, tracker: Any, name: str | None = None, is_deterministic: bool = True) -> None:
        from ar_sdk.adapters.wrapping import adapt

        self.tracking = tracker if isinstance(tracker, Tracking) else adapt(tracker, None)
        self.name = name or _run_name(type(getattr(self.tracking, "host", tracker)).__name__, self.tracking)
        self.is_deterministic = is_deterministic

    def init(self, image: Any, box: Any) -> None:
        self.tracking.start(as_frame(image), box)
        self._box = box

    def update(self, image: Any) -> np.ndarray:
        self._box = self.tracking.advance(as_frame(image)).box or self._box
        return np.array(self._box, float)
