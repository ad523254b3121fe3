"""OpenCV's trackers. Their state cannot be set, so feeding back means initialising them again."""

import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import cv2

from ar_sdk.adapters.base import Adapter, three_channels
from ar_sdk.core.boxes import Box
from ar_sdk.trackers.base import Tracked

CLASSES = {"csrt": "TrackerCSRT", "kcf": "TrackerKCF", "mil": "TrackerMIL", "nano": "TrackerNano", "vit": "TrackerVit"}
MODEL_FILES = {
    "nano": (
        {"backbone": "nanotrack_backbone_sim.onnx", "neckhead": "nanotrack_head_sim.onnx"},
        "https://github.com/HonglinChu/SiamTrackers (NanoTrack/models/nanotrackv2)",
    ),
    "vit": (
        {"net": "object_tracking_vittrack_2023sep.onnx"},
        "https://github.com/opencv/opencv_zoo (models/object_tracking_vittrack)",
    ),
}
RESTARTED = {"TrackerCSRT", "TrackerKCF", "TrackerMIL"}
"""The trackers that measured better for being initialised again. Nano measured worse, and Vit works as it does."""
DRIFT = 0.7
"""Initialising again loses what the host has learned, so it waits until the two boxes' IoU is below this."""
MIN_SIDE = 8
"""On a smaller box MIL never returns from `init`, and CSRT fails."""
KCF_REMEDY = (
    "it cannot start twice, and OpenCV hides its settings. "
    "Wrap a function that makes it, as in wrap(lambda: cv2.TrackerKCF.create(params))"
)


def create(name: str, folder: Path = Path()) -> Any:
    """One of CLASSES, with its model files, if it has any, from `folder`."""
    if not hasattr(cv2, CLASSES[name]):
        raise ImportError(
            f"This OpenCV has no {CLASSES[name]}. OpenCV's wheels overwrite each other, so keep only the contrib one: "
            "`pip uninstall -y opencv-python && pip install --force-reinstall --no-deps opencv-contrib-python`."
        )
    settings = getattr(cv2, f"{CLASSES[name]}_Params")()
    files, source = MODEL_FILES.get(name, ({}, ""))
    for setting, file in files.items():
        if not (folder / file).is_file():
            raise FileNotFoundError(f"{folder / file} is missing: get it from {source}, and name its folder.")
        setattr(settings, setting, str(folder / file))
    try:
        return getattr(cv2, CLASSES[name]).create(settings)
    except cv2.error as error:
        raise ValueError(
            f"OpenCV cannot load {', '.join(files.values())} in {folder}: get them again from {source}."
        ) from error


def _inside(image: Any, box: Box) -> Box:
    return box.intersection(Box(0, 0, image.shape[1], image.shape[0]))


def _whole(box: Box) -> tuple[int, int, int, int]:
    left, top, right, bottom = map(round, box.corners)
    return left, top, max(right - left, 1), max(bottom - top, 1)


class OpenCVAdapter(Adapter):
    host: Any
    color_order = "bgr"
    rough = True
    make: Callable[[], Any] | None = None
    """Makes another tracker like the host. KCF needs it: it cannot start twice, and its settings cannot be read."""
    _started = False

    def init(self, image: Any, box: Sequence[float]) -> Any:
        image, name = three_channels(image), type(self.host).__name__
        inside = _inside(image, self._begin(image, box))
        if name in ("TrackerMIL", "TrackerCSRT") and min(inside.w, inside.h) < MIN_SIDE / 2 + 1:
            raise ValueError(f"{name} cannot follow the box {tuple(box)}: each side needs 5 pixels.")
        if not isinstance(self.host, cv2.Tracker):
            self._forgo_feedback("cv2.legacy's trackers cannot start again")
        elif name == "TrackerKCF" and self.make is None:
            self._forgo_feedback(KCF_REMEDY)
            if self._started:
                warnings.warn(f"A new TrackerKCF with default settings takes over: {KCF_REMEDY}.", stacklevel=2)
        return self._init(image, inside)

    def _init(self, image: Any, box: Box) -> Any:
        if self._started and isinstance(self.host, cv2.Tracker) and type(self.host).__name__ == "TrackerKCF":
            self.host = (self.make or cv2.TrackerKCF.create)()  # type: ignore[attr-defined]
        self._started = True
        return self.host.init(image, _whole(box))

    def update(self, image: Any) -> tuple[bool, Sequence[float]]:
        image = three_channels(image)
        ok, reported = self.host.update(image)
        box = self._refine(image, reported if ok else None, lost=not ok)
        if box is None:
            return ok, reported
        return ok, _whole(box) if isinstance(reported[0], int) else tuple(box)  # cv2.legacy's trackers use floats

    def _write(self, image: Any, box: Box) -> None:
        restart, inside = self.feedback == "force" or type(self.host).__name__ in RESTARTED, _inside(image, box)
        fits = min(inside[2:]) >= MIN_SIDE and inside.w <= 0.9 * image.shape[1] and inside.h <= 0.9 * image.shape[0]
        assert self.last.coarse is not None
        if restart and fits and box.iou(self.last.coarse) < DRIFT:
            self._init(image, inside)

    def start(self, frame: Any, box: Any) -> None:
        try:
            self.init(self._pixels(frame), box)
        except cv2.error as error:
            raise ValueError(f"{type(self.host).__name__} refuses the box {tuple(box)}: {error.err}") from error

    def advance(self, frame: Any) -> Tracked:
        self.update(self._pixels(frame))
        return self.last
