"""Trackers that follow our own small protocol, RT-MDNet among them."""

from typing import Any

from ar_sdk.adapters.base import Adapter, Feedback
from ar_sdk.core.boxes import Box
from ar_sdk.refinement.refiner import Refiner
from ar_sdk.trackers.base import Tracked

PROTOCOL = """\
class MyTracker:
    color_order = "rgb"                    # optional; or "bgr"
    rough = False                          # optional; true if its boxes are often far from the object's edges
    lost = False                           # optional; true while the box is not to be trusted
    def initialize(self, frame, box): ...  # box is x, y, w, h
    def track(self, frame): ...            # returns x, y, w, h, or None when it has no box
    def set_box(self, box): ...            # optional; centres the next search on the refined box"""


class PlainAdapter(Adapter):
    def __init__(self, host: Any, refiner: Refiner | None, feedback: Feedback = True) -> None:
        self.rough = getattr(host, "rough", False)
        super().__init__(host, refiner, feedback)
        self.color_order = getattr(host, "color_order", refiner.color_order if refiner else "rgb")

    def initialize(self, frame: Any, box: Any) -> Any:
        self._begin(frame, box)
        return self.host.initialize(frame, box)

    def track(self, frame: Any) -> Any:
        reported = self.host.track(frame)
        return self._refine(frame, reported, getattr(self.host, "lost", False)) or reported

    def _write(self, image: Any, box: Box) -> None:
        if hasattr(self.host, "set_box"):
            self.host.set_box(box)

    def start(self, frame: Any, box: Any) -> None:
        self.initialize(self._pixels(frame), box)

    def advance(self, frame: Any) -> Tracked:
        self.track(self._pixels(frame))
        return self.last
