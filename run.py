#!/usr/bin/env python3
"""Sets up .venv in this checkout, and runs the demo, the tests or the linters in it.

python run.py demo [options of `ar-sdk demo`]
python run.py test [options of pytest]
python run.py lint
python run.py package [PYTHON]   builds the distributions, and tests them on the oldest releases that they allow
"""

import configparser
import os
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PROGRAM = "Scripts/python.exe" if os.name == "nt" else "bin/python"
PYTHON = ENVIRONMENT / PROGRAM
PIP = "-m", "pip", "--quiet", "--disable-pip-version-check"
TORCH = "torch==2.13.0; sys_platform == 'linux'"
"""The release that CI tests. Other systems take the newest that they can get."""
OPENCV = "opencv-contrib-python-headless"
"""It needs no libGL, and has the KCF and CSRT trackers."""
CORE_TESTS = "tests/test_light_install.py", "tests/io/test_images.py", "tests/formats/test_text.py"


def run(*words: object, cwd: Path | str | None = None) -> None:
    if status := subprocess.call(list(map(str, words)), cwd=cwd):
        sys.exit(status)


def set_up(extras: str) -> None:
    stamp, settings = ENVIRONMENT / "installed", f"{ROOT}\n{TORCH}\n{(ROOT / 'setup.cfg').read_text()}"
    if stamp.exists() and stamp.read_text().startswith(settings + extras):
        return
    print(f"Installing into {ENVIRONMENT}. This can take a few minutes.", file=sys.stderr)
    venv.create(ENVIRONMENT, with_pip=True)
    run(PYTHON, *PIP, "install", *[TORCH] * bool(extras), "--editable", f"{ROOT}{extras}")
    # Two OpenCV wheels overwrite each other, so one goes before the other comes.
    run(PYTHON, *PIP, "uninstall", "--yes", "opencv-python")
    run(PYTHON, *PIP, "install", "--force-reinstall", "--no-deps", OPENCV)
    stamp.write_text(settings + extras)


def lint() -> None:
    run(PYTHON, "-m", "ruff", "check", ".", cwd=ROOT)
    run(PYTHON, "-m", "ruff", "format", "--check", ".", cwd=ROOT)
    with tempfile.TemporaryDirectory() as folder:  # these need adapters/ inside the package, as installing puts it
        run(PYTHON, *PIP, "install", "--no-deps", "--target", folder, ROOT)
        run(PYTHON.with_name("lint-imports"), ROOT / "pyproject.toml", cwd=folder)
        run(PYTHON, "-m", "mypy", "--config-file", ROOT / "pyproject.toml", "-p", "ar_sdk", cwd=folder)


def package(python: str = sys.executable) -> None:
    """The wheel is built from the sdist, and is installed with no extra in an empty environment of `python`."""
    settings = configparser.ConfigParser()
    settings.read(ROOT / "setup.cfg")
    floors = settings["options"]["install_requires"].replace(">=", "==").replace("opencv-python", OPENCV).split()
    with tempfile.TemporaryDirectory() as name:
        folder, oldest = Path(name), Path(name, "venv", PROGRAM)
        run(PYTHON, "-m", "build", "--quiet", "--outdir", folder / "dist", ROOT, cwd=folder)
        run(PYTHON, "-m", "twine", "check", "--strict", *folder.glob("dist/*"))
        run(python, "-m", "venv", folder / "venv")
        run(oldest, *PIP, "install", "pytest", *floors)
        run(oldest, *PIP, "install", "--no-deps", *folder.glob("dist/*.whl"))
        run(oldest, "-m", "pytest", "--quiet", *(ROOT / tests for tests in CORE_TESTS), cwd=folder)


def main() -> None:
    action, *rest = sys.argv[1:] or [""]
    if action not in ("demo", "test", "lint", "package"):
        sys.exit(__doc__)
    if sys.version_info < (3, 10):  # noqa: UP036
        sys.exit("ar-sdk needs Python 3.10 or later.")
    set_up("" if action == "demo" else "[precise,eval,test]")
    if action == "demo":
        run(PYTHON, "-m", "ar_sdk", "demo", *rest)
    elif action == "test":
        run(PYTHON, "-m", "pytest", *rest, cwd=ROOT)
    elif action == "lint":
        lint()
    else:
        package(*rest)


if __name__ == "__main__":
    main()
