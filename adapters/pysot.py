"""pysot's trackers (https://github.com/STVIR/pysot), and others that are built the same way."""

import sys
from types import ModuleType
from typing import Any

import cv2
import numpy as np

from ar_sdk.adapters.base import Adapter, Feedback, three_channels
from ar_sdk.core.boxes import Box
from ar_sdk.refinement.refiner import Refiner
from ar_sdk.trackers.base import Tracked


def _disguised(module: ModuleType, **changes: Any) -> ModuleType:
    view = ModuleType(module.__name__)
    vars(view).update(changes, __getattr__=lambda name: getattr(module, name))
    return view


def _repair_siammask(host: Any) -> None:
    """SiamMask uses `np.float`, and takes OpenCV 5 for 3. Only its own module sees the difference."""
    for kind in type(host).__mro__:
        if kind.__name__ == "SiamMaskTracker":
            vars(sys.modules[kind.__module__]).update(
                np=_disguised(np, float=float), cv2=_disguised(cv2, __version__="4.0.0")
            )


class PysotAdapter(Adapter):
    color_order = "bgr"

    def __init__(self, host: Any, refiner: Refiner | None, feedback: Feedback = True) -> None:
        super().__init__(host, refiner, feedback)
        _repair_siammask(host)

    def init(self, img: Any, bbox: Any) -> Any:
        self._begin(img, bbox)
        outputs = self.host.init(three_channels(img), bbox)
        if not hasattr(self.host, "center_pos"):
            self._forgo_feedback("it has no `center_pos` to write to")
        return outputs

    def track(self, img: Any) -> dict[str, Any]:
        outputs = self.host.track(three_channels(img))
        box = self._refine(img, outputs["bbox"], getattr(self.host, "longterm_state", False))
        return outputs if box is None else {**outputs, "bbox": list(box)}

    def _write(self, image: Any, box: Box) -> None:
        state = *box.centre, box.w, box.h
        if hasattr(self.host, "_bbox_clip"):
            state = self.host._bbox_clip(*state, image.shape[:2])
        self.host.center_pos, self.host.size = np.array(state[:2]), np.array(state[2:])

    def start(self, frame: Any, box: Any) -> None:
        self.init(self._pixels(frame), list(box))

    def advance(self, frame: Any) -> Tracked:
        self.track(self._pixels(frame))
        return self.last
