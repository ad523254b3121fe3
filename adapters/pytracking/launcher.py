"""Runs one of pytracking's scripts with the fixes applied first: `python -m THIS ROOT REFINE SCRIPT ARGUMENT...`.

It stays the `__main__` module, so each spawned worker imports it, and is fixed, before it imports pytracking.
"""

import importlib
import sys
from pathlib import Path
from typing import Any

from ar_sdk.adapters.pytracking.dropin import PREFIX, TRACKERS
from ar_sdk.adapters.pytracking.fixes import patch


def _refine_every_tracker() -> None:
    """Read "dimp" as "ar_dimp", and so on, so that an experiment file runs refined as it is, to folders of its own."""
    runner = importlib.import_module("pytracking.evaluation.tracker").Tracker
    construct = runner.__init__

    def construct_refined(self: Any, name: str, *rest: Any, **named: Any) -> None:
        construct(self, PREFIX + name if name in TRACKERS else name, *rest, **named)

    runner.__init__ = construct_refined


def main() -> None:
    _, root, refine, *sys.argv = sys.argv
    patch(root)
    if refine == "True":
        _refine_every_tracker()
    script = Path(sys.argv[0])
    exec(compile(script.read_bytes(), script, "exec"), {"__name__": "__main__", "__file__": str(script)})


if __name__ == "__main__":
    main()
elif __name__ == "__mp_main__":
    patch()
