"""Adds the trackers ar_dimp, ar_atom and ar_eco to a pytracking clone. They read the originals' parameter files."""

import importlib
import shutil
from pathlib import Path
from typing import Any

from ar_sdk.adapters.pytracking.adapter import PytrackingAdapter
from ar_sdk.adapters.pytracking.fixes import check_root, patch
from ar_sdk.models.registry import DEFAULT_MODEL
from ar_sdk.refinement.refiner import Refiner

TRACKERS = ("dimp", "atom", "eco")
PREFIX = "ar_"
MARK = "# Written by `ar-sdk pytracking install`, and removed by `ar-sdk pytracking uninstall`.\n"
FILES = {
    "tracker": """\
from ar_sdk.adapters.pytracking.dropin import refined_class

Refined = refined_class("{name}", __name__)


def get_tracker_class():
    return Refined
""",
    "parameter": """\
from pathlib import Path

__path__.append(str(Path(__file__).parents[1] / "{name}"))
""",
}


def refined_class(name: str, module: str) -> type:
    """The class that the runners build from `params`. A parameter file may set `ar_model` and `ar_feedback`."""
    patch()
    original = importlib.import_module(f"pytracking.tracker.{name}").get_tracker_class()

    class Refined(PytrackingAdapter):
        multiobj_mode = getattr(original, "multiobj_mode", "default")

        def __init__(self, params: Any) -> None:
            refiner = Refiner(params.get("ar_model", DEFAULT_MODEL))
            super().__init__(original(params), refiner, params.get("ar_feedback", True))
            # The video and webcam runners pass OpenCV's frames unconverted. They alone set a name and no run id.
            self.color_order = "bgr" if params.has("tracker_name") and not params.has("run_id") else "rgb"

    Refined.__module__, Refined.__qualname__ = module, "Refined"  # worker processes find it by name
    return Refined


def _files(root: Path) -> dict[Path, str]:
    """The files that belong to us, once none of their places is found to hold someone else's."""
    package = check_root(root) / "pytracking"
    files = {
        package / kind / f"{PREFIX}{name}" / "__init__.py": MARK + text.format(name=name)
        for name in TRACKERS
        for kind, text in FILES.items()
        if (package / "tracker" / name).is_dir()
    }
    for path in files:
        if path.exists() and not path.read_bytes().startswith(MARK.strip().encode()):
            raise FileExistsError(f"{path} was not written by ar-sdk: move its folder away first. Nothing was changed.")
    return files


def install(root: Path) -> list[str]:
    """Returns the new trackers' names."""
    files = _files(root)
    for path, text in files.items():
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
    return sorted({path.parent.name for path in files})


def uninstall(root: Path) -> None:
    """Results, and parameter files that the user added to our folders, stay."""
    for path in filter(Path.exists, _files(root)):
        path.unlink()
        shutil.rmtree(path.parent / "__pycache__", ignore_errors=True)
        if not any(path.parent.iterdir()):
            path.parent.rmdir()
