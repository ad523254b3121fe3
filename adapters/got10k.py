"""Trackers written for got10k (https://github.com/got-10k/toolkit)."""

import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
from PIL import Image

from ar_sdk.adapters.base import Adapter, Feedback
from ar_sdk.adapters.proxy import replaced
from ar_sdk.core.boxes import Box
from ar_sdk.core.frames import as_frame
from ar_sdk.models.registry import DEFAULT_MODEL
from ar_sdk.refinement.refiner import Refiner
from ar_sdk.trackers.base import Tracked, Tracking


def run_name(base: str, tracking: Tracking) -> str:
    """got10k skips a sequence that has results under the tracker's name, so each set-up needs its own."""
    if tracking.refiner is None:
        return base
    model = tracking.refiner.spec.label
    suffixes = [model] * (model != DEFAULT_MODEL) + ["raw"] * (not tracking.refiner.guard)
    usual = "low" if getattr(tracking, "rough", False) else "auto"
    suffixes += [tracking.refiner.trust] * (tracking.refiner.trust != usual)
    suffixes += {True: [], False: ["output"], "force": ["forced"]}[getattr(tracking, "feedback", True)]
    return "-".join([f"{base}+AR", *suffixes])


def track_files(
    tracker: Any, img_files: Sequence[str], box: Any, visualize: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Boxes (frames, 4) and seconds (frames,) for a whole sequence, as got10k's experiments ask for them."""
    boxes, seconds = np.tile(np.asarray(box, float), (len(img_files), 1)), np.zeros(len(img_files))
    for index, file in enumerate(img_files):
        with Image.open(file) as opened:
            image = opened.convert("RGB")
        began = time.perf_counter()
        if index:
            boxes[index] = tracker.update(image)
        else:
            tracker.init(image, box)
        seconds[index] = time.perf_counter() - began
        if visualize:
            from got10k.utils.viz import show_frame

            show_frame(image, boxes[index])
    return boxes, seconds


class _Stop(BaseException):
    """Ends the host's loop at its first image, which is described in the argument."""


def _images_of(host: Any) -> Literal["pil", "rgb", "bgr"] | None:
    """What the host's own loop hands to `init`, as a red picture shows. None if it has no loop that calls `init`."""

    def init(image: Any, *_: Any, **__: Any) -> None:
        order = "bgr" if np.asarray(image).argmax() % 3 == 2 else "rgb"
        raise _Stop(order if isinstance(image, np.ndarray) else "pil")

    if not hasattr(host, "track"):
        return None
    with tempfile.TemporaryDirectory() as folder, replaced(host, init=init):
        Image.new("RGB", (64, 64), "red").save(file := Path(folder, "00000001.jpg"))
        try:
            host.track([str(file)], np.array([16.0, 16.0, 32.0, 32.0]))
        except _Stop as stop:
            return stop.args[0]
        except Exception:  # a loop that needs a real sequence's other files is taken to read as got10k does
            return "pil"
    return None


class Got10kAdapter(Adapter):
    """got10k defines no tracker state, so there is feedback only if the tracker has a `set_box(box)`."""

    name = ""
    _images: str | None = None

    def __init__(self, host: Any, refiner: Refiner | None, feedback: Feedback = True) -> None:
        super().__init__(host, refiner, feedback)
        self.name = run_name(host.name, self)
        self._images = _images_of(host)
        self.color_order = "bgr" if self._images == "bgr" else "rgb"

    def init(self, image: Any, box: Any) -> Any:
        return self._init(self.host.init, image, box)

    def update(self, image: Any) -> Any:
        return self._update(self.host.update, image)

    def track(self, *arguments: Any, **options: Any) -> Any:
        """The host's own loop over a sequence's files, with each `update` refined."""
        host = self.host
        if self._images is None:
            return track_files(self, *arguments, **options)
        with replaced(host, init=partial(self._init, host.init), update=partial(self._update, host.update)):
            return host.track(*arguments, **options)

    def _init(self, init: Callable[..., Any], image: Any, box: Any, *rest: Any, **named: Any) -> Any:
        self._begin(image, box)
        return init(image, box, *rest, **named)

    def _update(self, update: Callable[..., Any], image: Any, *rest: Any, **named: Any) -> Any:
        reported = update(image, *rest, **named)
        box = self._refine(image, reported, lost=False)
        return reported if box is None else np.array(box)

    def _write(self, image: Any, box: Box) -> None:
        if hasattr(self.host, "set_box"):
            self.host.set_box(box)

    def _image(self, frame: Any) -> Any:
        return self._pixels(frame) if self._images in ("rgb", "bgr") else Image.fromarray(as_frame(frame).rgb())

    def start(self, frame: Any, box: Any) -> None:
        self.init(self._image(frame), np.array(box))

    def advance(self, frame: Any) -> Tracked:
        self.update(self._image(frame))
        return self.last
