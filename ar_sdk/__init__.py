"""ar-sdk makes any object tracker precise. Importing it loads neither torch nor any host tracker."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ar_sdk.core.extras import naming_extra

if TYPE_CHECKING:
    from ar_sdk.adapters.got10k_tracker import Got10kTracker
    from ar_sdk.adapters.multi.propagator import TrackPropagator
    from ar_sdk.adapters.wrapping import wrap
    from ar_sdk.core.boxes import Box
    from ar_sdk.core.results import Detection, Result, Segmentation
    from ar_sdk.io.drawing import draw
    from ar_sdk.keyframes.filling import fill
    from ar_sdk.refinement.refiner import MultiRefiner, Refiner
    from ar_sdk.segmentation.segmenter import Segmenter
    from ar_sdk.trackers.follower import Follower, MultiFollower
    from ar_sdk.trackers.rtmdnet import RTMDNet

__version__ = "0.4.0"
__all__ = [
    "Box",
    "Detection",
    "Follower",
    "Got10kTracker",
    "MultiFollower",
    "MultiRefiner",
    "RTMDNet",
    "Refiner",
    "Result",
    "Segmentation",
    "Segmenter",
    "TrackPropagator",
    "draw",
    "fill",
    "wrap",
]

_HOMES = {
    "Box": "core.boxes",
    "Detection": "core.results",
    "Follower": "trackers.follower",
    "Got10kTracker": "adapters.got10k_tracker",
    "MultiFollower": "trackers.follower",
    "MultiRefiner": "refinement.refiner",
    "RTMDNet": "trackers.rtmdnet",
    "Refiner": "refinement.refiner",
    "Result": "core.results",
    "Segmentation": "core.results",
    "Segmenter": "segmentation.segmenter",
    "TrackPropagator": "adapters.multi.propagator",
    "draw": "io.drawing",
    "fill": "keyframes.filling",
    "wrap": "adapters.wrapping",
}


def require_opencv() -> None:
    """Import OpenCV, and name the fix if its wheel wants a desktop's libraries."""
    try:
        import_module("cv2")
    except ImportError as error:
        if "libGL" not in str(error) and "libg" not in str(error) and "libxcb" not in str(error):
            raise
        raise ImportError(
            f"OpenCV needs a desktop library ({error}): run `apt-get install libgl1 libglib2.0-0`, or "
            "`pip uninstall -y opencv-python && pip install opencv-contrib-python-headless`."
        ) from None


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'ar_sdk' has no attribute {name!r}")
    require_opencv()
    with naming_extra("precise" if name == "Segmenter" else "torch"):
        globals()[name] = getattr(import_module(f"ar_sdk.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
