"""roboflow's trackers (https://github.com/roboflow/trackers), which take and give `supervision.Detections`."""

import copy
import inspect
from typing import Any

import numpy as np

from ar_sdk.adapters.multi.base import (
    MultiAdapter,
    follow_corners,
    move_masks,
    move_points,
    refine_corners,
    require_frame,
)
from ar_sdk.adapters.proxy import replaced

ORIENTED_CORNERS = "xyxyxyxy"


class RoboflowAdapter(MultiAdapter):
    def update(self, detections: Any, frame: Any = None, *rest: Any, **named: Any) -> Any:
        """As the host's, with the BGR frame. `detections` is None where the detector did not run."""
        require_frame(frame)
        if detections is None:
            return self._update(self._follow(frame), frame, *rest, **named)
        tracked = copy.copy(self._update(detections, frame, *rest, **named))  # a host may return the caller's own
        ids = np.full(len(tracked), -1) if tracked.tracker_id is None else tracked.tracker_id
        confident = np.ones(len(tracked), bool)
        if tracked.confidence is not None:
            confident = tracked.confidence >= self._min_confidence()
        live = (ids >= 0) | confident
        self._followed = tracked[live]
        tracked.xyxy = tracked.xyxy.astype(np.result_type(tracked.xyxy, np.float32))
        tracked.xyxy[live] = refine_corners(self.propagator, frame, self._followed.xyxy, ids[live])
        return tracked

    def _min_confidence(self) -> float:
        """What a detection needs to start a track."""
        return max(getattr(self.host, name, 0) for name in ("track_activation_threshold", "high_conf_det_threshold"))

    def _update(self, detections: Any, frame: Any, *rest: Any, **named: Any) -> Any:
        if "frame" not in inspect.signature(self.host.update).parameters:
            return self.host.update(detections, *rest, **named)
        with replaced(self.host, _warn_if_frame_unused=lambda frame: None):  # the frame is used, by us
            return self.host.update(detections, frame, *rest, **named)

    def _follow(self, frame: Any) -> Any:
        """The last detections, moved to where their objects are now."""
        rows, corners = follow_corners(self.propagator, frame)
        if self._followed is None:
            import supervision

            return supervision.Detections.empty()
        moved = copy.copy(self._followed[rows])
        if moved.mask is not None:
            moved.mask = move_masks(np.asarray(moved.mask), moved.xyxy, corners)
        if ORIENTED_CORNERS in moved.data:
            moved.data = moved.data | {ORIENTED_CORNERS: move_points(moved.data[ORIENTED_CORNERS], moved.xyxy, corners)}
        moved.xyxy, moved.tracker_id = corners.astype(np.result_type(moved.xyxy, np.float32)), None
        return moved
