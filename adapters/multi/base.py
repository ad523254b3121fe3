"""What the wrappers of many objects share. Their hosts all give boxes as corners: left, top, right, bottom."""

from typing import Any

import cv2
import numpy as np

from ar_sdk.adapters.multi.propagator import TrackPropagator
from ar_sdk.adapters.proxy import Proxy
from ar_sdk.refinement.refiner import MultiRefiner, Refiner

NO_ORIENTED_BOXES = "ar-sdk refines upright boxes, and this tracker is set up for oriented ones."


class MultiAdapter(Proxy):
    """Stands in for a tracker whose `update` takes one frame's detections."""

    propagator: Any = None
    _followed: Any = None
    """The detections that the propagator's rows point to, as the host takes them."""

    def __init__(self, host: Any, refiner: Refiner | MultiRefiner) -> None:
        self.host, self.propagator = host, TrackPropagator(refiner, "bgr")

    @property
    def needs_detection(self) -> bool:
        """Whether the detector should run on the next frame: it has not run yet, or an object has been lost."""
        return self.propagator.needs_detection

    def reset(self) -> None:
        self.host.reset()
        self.propagator.reset()
        self._followed = None


def require_frame(frame: Any) -> None:
    if frame is None:
        raise TypeError("A wrapped tracker needs the frame: call update(detections, frame), with a BGR array.")


def refine_corners(propagator: TrackPropagator, frame: Any, corners: np.ndarray, ids: Any) -> np.ndarray:
    boxes = np.array(corners, float).reshape(-1, 4)
    boxes[:, 2:] -= boxes[:, :2]
    return _corners(propagator.refine(frame, boxes, ids))


def follow_corners(propagator: TrackPropagator, frame: Any) -> tuple[np.ndarray, np.ndarray]:
    rows, boxes = propagator.follow(frame)
    return rows, _corners(boxes)


def _corners(boxes: np.ndarray) -> np.ndarray:
    return np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])


def refine_tracks(
    propagator: TrackPropagator, frame: Any, tracks: np.ndarray, detections: np.ndarray, min_confidence: float
) -> tuple[np.ndarray, np.ndarray]:
    """For hosts whose rows are corners, id, confidence, class and the index of the detection.

    These hosts do not report unconfirmed tracks, which would die before the detector ran again. So each detection
    (corners, confidence, class) that is confident enough to start one is followed too.

    Returns the tracks' refined corners, and the detection that each of the propagator's rows stands for.
    """
    tracks = np.asarray(tracks).reshape(-1, 8)
    corners, indices = tracks[:, :4].copy(), tracks[:, 7].astype(int)
    matched = (indices >= 0) & (indices < len(detections))
    new = np.setdiff1d(np.flatnonzero(detections[:, 4] >= min_confidence), indices)
    boxes, ids = np.vstack([corners[matched], detections[new, :4]]), [*tracks[matched, 4].tolist(), *[None] * len(new)]
    corners[matched] = refine_corners(propagator, frame, boxes, ids)[: matched.sum()]
    return corners, np.concatenate([indices[matched], new])


def _motion(old: np.ndarray, new: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The scales (N, 2) and shifts (N, 2) that take each old box to the new one."""
    scales = (new[:, 2:] - new[:, :2]) / np.maximum(old[:, 2:] - old[:, :2], 1e-6)
    return scales, new[:, :2] - scales * old[:, :2]


def move_points(points: np.ndarray, old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Each object's points (N, K, 2), carried along with its box."""
    scales, shifts = _motion(old, new)
    return (points * scales[:, None] + shifts[:, None]).astype(points.dtype)


def move_masks(masks: np.ndarray, old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Each object's mask (N, H, W), carried along with its box."""
    moved = np.empty_like(masks)
    for index, (scale, shift) in enumerate(zip(*_motion(old, new), strict=True)):
        matrix = np.column_stack([np.diag(scale), shift + (scale - 1) / 2])  # OpenCV counts from pixel centres
        moved[index] = cv2.warpAffine(
            masks[index].astype(np.uint8), matrix, masks.shape[:0:-1], flags=cv2.INTER_NEAREST
        )
    return moved
