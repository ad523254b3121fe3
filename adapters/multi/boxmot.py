"""BoxMOT's trackers (https://github.com/mikel-brostrom/boxmot), with arrays or with its own records."""

from dataclasses import is_dataclass, replace
from typing import Any

import numpy as np

from ar_sdk.adapters.multi.base import (
    NO_ORIENTED_BOXES,
    MultiAdapter,
    follow_corners,
    move_masks,
    refine_tracks,
    require_frame,
)
from ar_sdk.core.frames import as_frame


class BoxmotAdapter(MultiAdapter):
    _embeddings: Any = None

    def update(self, detections: Any, frame: Any = None, embs: Any = None, **named: Any) -> Any:
        """As the host's, with the frame. `detections` is None where the detector did not run.

        `embs` is the appearance of each detection, for the versions of BoxMOT that take it apart.
        """
        require_frame(frame)
        pixels = as_frame(frame.image) if is_dataclass(frame) else frame  # type: ignore[union-attr]
        if detections is None:
            rows, corners = follow_corners(self.propagator, pixels)
            embs = None if self._embeddings is None else self._embeddings[rows]
            return self._update(self._moved(rows, corners, frame), frame, embs, named)

        records = hasattr(detections, "geometry")
        if detections.is_obb if records else np.shape(detections)[-1] == 7:
            raise TypeError(NO_ORIENTED_BOXES)
        tracks = self._update(detections, frame, embs, named)
        given, found = (each.to_aabb_rows().numpy() if records else each for each in (detections, tracks))
        min_confidence = max(getattr(self.host, name, 0) for name in ("det_thresh", "new_track_thresh"))
        corners, rows = refine_tracks(self.propagator, pixels, found, np.reshape(given, (-1, 6)), min_confidence)
        self._followed = _select(detections, rows)
        self._embeddings = None if embs is None else np.asarray(embs)[rows]
        return _with_corners(tracks, corners)

    def _update(self, detections: Any, frame: Any, embs: Any, named: dict[str, Any]) -> Any:
        return self.host.update(detections, frame, *(() if embs is None else (embs,)), **named)

    def _moved(self, rows: np.ndarray, corners: np.ndarray, frame: Any) -> Any:
        """The last detections, moved to where their objects are now."""
        if self._followed is None:
            return np.empty((0, 6), np.float32)
        old = _select(self._followed, rows)
        moved = _with_corners(old, corners)
        if isinstance(moved, np.ndarray):
            return moved
        if old.masks is not None:
            masks = move_masks(old.masks.values.numpy(), old.geometry.values.numpy(), corners)
            moved = moved.with_masks(replace(old.masks, values=old.masks.values.new_tensor(masks)))
        return replace(moved, sample_id=getattr(frame, "sample_id", moved.sample_id))


def _select(detections: Any, rows: np.ndarray) -> Any:
    if hasattr(detections, "geometry"):
        return detections.select(detections.class_ids.new_tensor(rows))
    return np.reshape(detections, (-1, 6))[rows].astype(np.result_type(detections, np.float32))


def _with_corners(table: Any, corners: np.ndarray) -> Any:
    """A copy of the detections or the tracks, with other boxes."""
    if hasattr(table, "geometry"):
        return replace(table, geometry=replace(table.geometry, values=table.geometry.values.new_tensor(corners)))
    table = table.copy()
    if len(corners):
        table[:, :4] = corners
    return table
