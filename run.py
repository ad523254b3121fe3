#!/usr/bin/env python3
"""Sets up .venv in this checkout, and runs the demo, the tests or the linters in it.

python run.py demo [options of `ar-sdk demo`]
python run.py test [options of pytest]
python run.py lint
python run.py package [PYTHON]   builds the distributions, and tests them on the oldest releases that they allow
"""

from __future__ import annotations

import configparser
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PROGRAM = "Scripts/python.exe" if os.name == "nt" else "bin/python"
PYTHON = ENVIRONMENT / PROGRAM
UV = PYTHON, "-m", "uv", "--quiet"
"""It unpacks torch's gigabytes several times as fast as pip."""
NEWEST = (ROOT / ".python-version").read_text().strip()
"""The newest Python that ONNX Runtime is built for."""
OPENCV = "opencv-contrib-python-headless"
"""It needs no libGL, and has the KCF and CSRT trackers."""
CORE_TESTS = "tests/test_light_install.py", "tests/io/test_images.py", "tests/formats/test_text.py"


def run(*words: object, cwd: Path | str | None = None) -> None:
    if status := subprocess.call(list(map(str, words)), cwd=cwd):
        sys.exit(status)


def interpreter() -> list[str]:
    """This Python, or an older one that is installed if this one is too new."""
    if (3, 10) <= sys.version_info[:2] <= tuple(map(int, NEWEST.split("."))):
        return [sys.executable]
    other = ["py", f"-{NEWEST}"] if os.name == "nt" else [f"python{NEWEST}"]
    if not shutil.which(other[0]) or subprocess.run([*other, "--version"], capture_output=True, cwd=ROOT).returncode:
        sys.exit(f"ar-sdk needs Python 3.10 to {NEWEST}, the newest that ONNX Runtime is built for: install {NEWEST}.")
    return other


def set_up(extras: str) -> None:
    stamp, settings = ENVIRONMENT / "installed", f"{ROOT}\n{NEWEST}\n{(ROOT / 'setup.cfg').read_text()}"
    if stamp.exists() and stamp.read_text().startswith(settings + extras):
        return
    python = interpreter()
    print(f"Installing into {ENVIRONMENT}. This can take a few minutes.", file=sys.stderr)
    if not PYTHON.exists():
        run(*python, "-m", "venv", ENVIRONMENT, cwd=ROOT)
    run(PYTHON, "-m", "pip", "--quiet", "--disable-pip-version-check", "install", "uv>=0.10")
    (ENVIRONMENT / "excluded").write_text("opencv-python\nopencv-python-headless")  # they would overwrite OPENCV
    wanted = "--excludes", "excluded", OPENCV, "--editable", f"..{extras}"
    run(*UV, "pip", "install", "--python", PYTHON, *wanted, cwd=ENVIRONMENT)
    stamp.write_text(settings + extras)


def lint() -> None:
    run(PYTHON, "-m", "ruff", "check", ".", cwd=ROOT)
    run(PYTHON, "-m", "ruff", "format", "--check", ".", cwd=ROOT)
    with tempfile.TemporaryDirectory() as folder:  # these need adapters/ inside the package, as installing puts it
        for source, place in ("ar_sdk", "ar_sdk"), ("adapters", "ar_sdk/adapters"), ("weights", "ar_sdk/weights"):
            shutil.copytree(ROOT / source, Path(folder, place))
        run(PYTHON.with_name("lint-imports"), ROOT / "pyproject.toml", cwd=folder)
        run(PYTHON, "-m", "mypy", "--config-file", ROOT / "pyproject.toml", "-p", "ar_sdk", cwd=folder)


def package(python: str = "python3.10") -> None:
    """The wheel is built from the sdist, and is installed with no extra in an empty environment of `python`."""
    settings = configparser.ConfigParser()
    settings.read(ROOT / "setup.cfg")
    floors = settings["options"]["install_requires"].replace(">=", "==").replace("opencv-python", OPENCV).split()
    with tempfile.TemporaryDirectory() as name:
        folder, oldest = Path(name), Path(name, "venv", PROGRAM)
        run(PYTHON, "-m", "build", "--quiet", "--installer", "uv", "--outdir", folder / "dist", ROOT, cwd=folder)
        run(PYTHON, "-m", "twine", "check", "--strict", *folder.glob("dist/*"))
        run(python, "-m", "venv", "--without-pip", folder / "venv")
        run(*UV, "pip", "install", "--python", oldest, "pytest", *floors)
        run(*UV, "pip", "install", "--python", oldest, "--no-deps", *folder.glob("dist/*.whl"))
        run(oldest, "-m", "pytest", "--quiet", *(ROOT / tests for tests in CORE_TESTS), cwd=folder)


def main() -> None:
    action, *rest = sys.argv[1:] or [""]
    if action not in ("demo", "test", "lint", "package"):
        sys.exit(__doc__)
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
