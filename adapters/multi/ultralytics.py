"""Ultralytics' `track` (https://github.com/ultralytics/ultralytics).

The model runs both the detector and the tracker, so the wrapper steps into its loop for the length of each call.
Its sources, options, saving and drawing then work as they always do, on the refined boxes.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ar_sdk.adapters.multi.base import NO_ORIENTED_BOXES, follow_corners, move_masks, move_points, refine_tracks
from ar_sdk.adapters.multi.propagator import TrackPropagator
from ar_sdk.adapters.proxy import Proxy, replaced
from ar_sdk.core.frames import as_frame
from ar_sdk.refinement.refiner import MultiRefiner, Refiner


@dataclass
class _Stream:
    """What is kept beside each of the host's trackers."""

    propagator: TrackPropagator
    detected: Any = None  # the detector's last Results
    rows: Any = None  # the one of those that each of the propagator's rows stands for
    age: int = 0  # in frames, from that one to the next


class UltralyticsAdapter(Proxy):
    refiner: Any = None
    detected = True
    """Whether the detector ran on the latest frame."""
    _streams: Any = None
    _input: Any = None
    """The network's last input, whose shape the host reports."""

    def __init__(self, host: Any, refiner: Refiner | MultiRefiner) -> None:
        if host.task == "obb":
            raise TypeError(NO_ORIENTED_BOXES)
        self.host, self.refiner, self._streams = host, refiner, {}

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self.host(*arguments, **options)

    @property
    def needs_detection(self) -> bool:
        """Whether the detector will run on the next frame, whatever `detect_every` is."""
        return not self._streams or any(each.propagator.needs_detection for each in self._streams.values())

    def track(
        self, source: Any = None, stream: bool = False, persist: bool = False, detect_every: int = 1, **options: Any
    ) -> Any:
        """As the host's. The detector runs every `detect_every` frames, and sooner when an object is lost."""
        if not isinstance(detect_every, int) or detect_every < 1:
            raise ValueError(f"detect_every is {detect_every!r}: pass a whole number from 1 up.")
        results = self._track(source, persist, detect_every, options)
        return results if stream else list(results)

    def _track(self, source: Any, persist: bool, detect_every: int, options: dict[str, Any]) -> Iterator[Any]:
        results = self.host.track(source, stream=True, persist=persist, **options)
        with ExitStack() as hooks:
            callbacks, enter = (
                self.host.callbacks["on_predict_start"],
                partial(self._enter, hooks, persist, detect_every),
            )
            callbacks.append(enter)  # after the host's own, which makes the trackers
            hooks.callback(callbacks.remove, enter)
            yield from results

    def _enter(self, hooks: ExitStack, persist: bool, detect_every: int, predictor: Any) -> None:
        self._streams = {
            tracker: self._streams.get(tracker) or _Stream(TrackPropagator(self.refiner, "bgr"))
            for tracker in predictor.trackers
        }
        for tracker in predictor.trackers:
            hooks.enter_context(replaced(tracker, update=partial(self._update, tracker, tracker.update)))
        preprocess, inference, postprocess = predictor.preprocess, predictor.inference, predictor.postprocess

        def prepare(images: Any) -> Any:
            self.detected = self._is_due(predictor, persist, detect_every)
            if self.detected:
                self._input = preprocess(images)
            return self._input

        def infer(*arguments: Any, **named: Any) -> Any:
            return inference(*arguments, **named) if self.detected else None

        def finish(*arguments: Any, **named: Any) -> Any:
            streams, (paths, images, _) = list(self._streams.values()), predictor.batch
            if not self.detected:
                return [_follow(*each) for each in zip(streams, images, paths, strict=False)]
            results = postprocess(*arguments, **named)
            for index, result in enumerate(results):
                streams[index if predictor.dataset.mode == "stream" else 0].detected = result
            return results

        hooks.enter_context(replaced(predictor, preprocess=prepare, inference=infer, postprocess=finish))

    def _is_due(self, predictor: Any, persist: bool, detect_every: int) -> bool:
        """Whether the detector has to run on this batch, which holds a frame of each stream or frames of one."""
        paths = predictor.batch[0]
        if detect_every > 1 and len(paths) > 1 and predictor.dataset.mode != "stream":
            raise ValueError("detect_every needs one frame at a time: pass batch=1, and a video or a single frame.")
        return any(
            stream.propagator.needs_detection
            or stream.age >= detect_every
            or tracker.frame_id == 0
            or (path != previous and not persist)  # the host is about to reset its tracker
            for (tracker, stream), path, previous in zip(self._streams.items(), paths, predictor.vid_path, strict=False)
        )

    def _update(self, tracker: Any, update: Callable[..., Any], boxes: Any, image: Any, **named: Any) -> Any:
        stream = self._streams[tracker]
        if tracker.frame_id == 0:
            stream.propagator.reset()
        tracks = update(boxes, image, **named)
        stream.age = 1 if self.detected else stream.age + 1
        if self.detected:
            threshold = tracker.args.new_track_thresh
            corners, stream.rows = refine_tracks(stream.propagator, image, tracks, boxes.data, threshold)
            if len(tracks):
                tracks[:, :4] = corners
        return tracks


def _follow(stream: _Stream, image: Any, path: str) -> Any:
    """The detector's last Results, moved to where their objects are in this image."""
    if not isinstance(image, np.ndarray):  # a tensor is RGB
        image = as_frame(image).rgb()[..., ::-1]
    rows, corners = follow_corners(stream.propagator, image)
    indices = stream.rows[rows]
    moved = stream.detected[indices]
    moved.orig_img, moved.path = image, path
    if (features := getattr(stream.detected, "feats", None)) is not None:
        moved.feats = features[indices]
    boxes, old = moved.boxes.data, moved.boxes.xyxy.cpu().numpy().copy()
    if moved.keypoints is not None:
        points = moved.keypoints.data
        points[..., :2] = points.new_tensor(move_points(points[..., :2].cpu().numpy(), old, corners))
    if moved.masks is not None:  # they may be of the network's input, in which the image is scaled and centred
        masks = moved.masks.data
        size, own = np.array(masks.shape[:0:-1]), np.array(image.shape[1::-1])
        gain = (size / own).min()
        padding = np.tile(size - gain * own, 2) / 2
        masks[:] = masks.new_tensor(move_masks(masks.cpu().numpy(), gain * old + padding, gain * corners + padding))
    boxes[:, :4] = boxes.new_tensor(corners)
    return moved
