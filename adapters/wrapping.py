"""Recognises a tracker by its shape, and makes one from a name."""

import importlib
import inspect
from functools import partial
from pathlib import Path
from typing import Any

import cv2

from ar_sdk.adapters import opencv
from ar_sdk.adapters.base import Adapter, Feedback
from ar_sdk.adapters.got10k import Got10kAdapter
from ar_sdk.adapters.multi.boxmot import BoxmotAdapter
from ar_sdk.adapters.multi.roboflow import RoboflowAdapter
from ar_sdk.adapters.multi.ultralytics import UltralyticsAdapter
from ar_sdk.adapters.plain import PROTOCOL, PlainAdapter
from ar_sdk.adapters.proxy import Proxy
from ar_sdk.adapters.pysot import PysotAdapter
from ar_sdk.adapters.pytracking.adapter import PytrackingAdapter
from ar_sdk.refinement.refiner import Refiner
from ar_sdk.trackers.base import Tracking
from ar_sdk.trackers.follower import Follower

TRACKERS = ("follow", "rtmdnet", *opencv.CLASSES)
MULTI_ADAPTERS = {
    "trackers": (RoboflowAdapter, "reset"),
    "boxmot": (BoxmotAdapter, "update"),
    "ultralytics": (UltralyticsAdapter, "track"),
}
"""By the package that a tracker's class comes from: its adapter, and a method that the tracker must have."""


def _adapter_for(tracker: Any) -> type[Adapter]:
    def has(*methods: str) -> bool:
        return all(callable(getattr(tracker, name, None)) for name in methods)

    if isinstance(tracker, Tracking | Proxy):
        raise TypeError("This tracker is refined already: wrap the original, once.")
    if not isinstance(tracker, type):
        if isinstance(tracker, cv2.Tracker) or type(tracker).__module__ == "cv2.legacy":
            return opencv.OpenCVAdapter
        if has("initialize", "track"):
            return PytrackingAdapter if "info" in inspect.signature(tracker.initialize).parameters else PlainAdapter
        if has("init", "update") and hasattr(tracker, "name"):
            return Got10kAdapter
        if has("init", "track"):
            return PysotAdapter
    raise TypeError(
        f"{tracker!r:.80} is not a tracker of one object from pytracking, pysot, got10k or OpenCV. "
        "For a tracker of many objects see ar_sdk.TrackPropagator. "
        f"For one, any object like this will do:\n\n{PROTOCOL}"
    )


def _multi_adapter_for(tracker: Any) -> Any:
    if hasattr(tracker, "init") or hasattr(tracker, "initialize"):  # anyone may call a package "trackers"
        return None
    for kind in type(tracker).__mro__:
        adapter, method = MULTI_ADAPTERS.get(kind.__module__.partition(".")[0], (None, ""))
        if hasattr(tracker, method):
            return adapter
    return None


def adapt(tracker: Any, refiner: Refiner | None, feedback: Feedback = True) -> Adapter:
    """As `wrap`, but with no refiner the tracker runs alone."""
    if feedback not in (True, False, "force"):
        raise ValueError(f"feedback is {feedback!r}: pass True, False or 'force'.")
    make = tracker if inspect.isroutine(tracker) or isinstance(tracker, partial) else None
    host = make() if make else tracker
    adapter = _adapter_for(host)(host, refiner, feedback)
    if isinstance(adapter, opencv.OpenCVAdapter):
        adapter.make = make
    return adapter


def wrap(tracker: Any, refiner: Refiner | None = None, feedback: Feedback = True) -> Any:
    """The tracker with refined boxes, and its own interface, colour order and result type.

    A tracker of many objects also takes the frame, and None for the detections where the detector did not run.
    An Ultralytics model runs its own detector, so its `track` takes `detect_every`.

    Args:
        tracker: For one object: one of pytracking's, pysot's, got10k's or OpenCV's, an `RTMDNet`, any with
            `initialize(frame, box)` and `track(frame)`, or a function that makes one of these. For many: one of
            roboflow's `trackers` or BoxMOT's, or an Ultralytics model.
        refiner: Gives the model and its settings; the default is `Refiner()`. Its own state is left alone.
            Its `trust="auto"` becomes "low" for OpenCV's trackers and RT-MDNet, whose boxes are known to be rough.
        feedback: For one object, centre the tracker's next search on the refined box, when both are sure. For OpenCV's
            trackers that is done only where it measured better, unless this is "force".
    """
    if adapter := _multi_adapter_for(tracker):
        return adapter(tracker, refiner or Refiner())
    return adapt(tracker, refiner or Refiner(), feedback)


def create(
    name: str, refiner: Refiner | None, feedback: Feedback = True, weights: Path | None = None, device: str = "auto"
) -> Tracking:
    """One of TRACKERS, or what a `module:function` returns. `weights` is the tracker's model file or folder."""
    if name == "follow":
        if refiner is None:
            raise ValueError(
                "The default tracker is the refiner itself: choose another with --tracker to run it unrefined."
            )
        return Follower(refiner)
    if name == "rtmdnet":
        from ar_sdk.trackers.rtmdnet import RTMDNet

        return adapt(RTMDNet(weights, device), refiner, feedback)
    if name in opencv.CLASSES:
        return adapt(partial(opencv.create, name, weights or Path()), refiner, feedback)
    module, _, function = name.partition(":")
    if not function:
        raise ValueError(f"There is no tracker {name!r}: choose one of {', '.join(TRACKERS)}, or give module:function.")
    if not hasattr(imported := importlib.import_module(module), function):
        raise ValueError(f"{module} has no {function!r}: name a function or class that makes the tracker.")
    return adapt(partial(getattr(imported, function)), refiner, feedback)
