#!/usr/bin/env python3
"""Sets up .venv in this checkout, and runs the demo, the tests or the linters in it.

python run.py demo [options of `ar-sdk demo`]
python run.py test [options of pytest]
python run.py lint
"""

import os
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PYTHON = ENVIRONMENT / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
TORCH = "torch==2.13.0"
"""The release that the tests are known to pass on. The package itself accepts others."""
OPENCV = "opencv-contrib-python-headless"
"""It needs no libGL, and has the KCF and CSRT trackers."""


def python(*words: object, cwd: Path | str | None = None) -> None:
    if status := subprocess.call([PYTHON, *map(str, words)], cwd=cwd):
        sys.exit(status)


def set_up(extras: str) -> None:
    stamp, settings = ENVIRONMENT / "installed", f"{ROOT}\n{TORCH}\n{(ROOT / 'setup.cfg').read_text()}"
    if stamp.exists() and stamp.read_text().startswith(settings + extras):
        return
    print(f"Installing into {ENVIRONMENT}. The first time takes a few minutes.", file=sys.stderr)
    venv.create(ENVIRONMENT, with_pip=True)
    pip = "-m", "pip", "--quiet", "--disable-pip-version-check"
    python(*pip, "install", TORCH, "--editable", f"{ROOT}{extras}")
    # Two OpenCV wheels overwrite each other, so one goes before the other comes.
    python(*pip, "uninstall", "--yes", "opencv-python")
    python(*pip, "install", "--force-reinstall", "--no-deps", OPENCV)
    stamp.write_text(settings + extras)


def lint() -> None:
    python("-m", "ruff", "check", ".", cwd=ROOT)
    python("-m", "ruff", "format", "--check", ".", cwd=ROOT)
    with tempfile.TemporaryDirectory() as folder:  # mypy needs adapters/ inside the package, as installing puts it
        python("-m", "pip", "install", "--quiet", "--no-deps", "--target", folder, ROOT)
        python("-m", "mypy", "--config-file", ROOT / "pyproject.toml", "-p", "ar_sdk", cwd=folder)


def main() -> None:
    action, *rest = sys.argv[1:] or [""]
    if action not in ("demo", "test", "lint"):
        sys.exit(__doc__)
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("ar-sdk needs Python 3.11 or later.")
    set_up("" if action == "demo" else "[precise,eval,test]")
    if action == "demo":
        python("-P", "-m", "ar_sdk", "demo", *rest)
    elif action == "test":
        python("-P", "-m", "pytest", *rest, cwd=ROOT)
    else:
        lint()


if __name__ == "__main__":
    main()
