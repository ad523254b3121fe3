import subprocess
import sys

from tests.conftest import ROOT


def test_a_missing_libgl_names_the_fix(tmp_path):
    (tmp_path / "cv2.py").write_text("raise ImportError('libGL.so.1: cannot open shared object file')")
    done = subprocess.run([sys.executable, "-m", "ar_sdk", "demo"], capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 1 and "headless" in done.stderr and done.stderr.count("\n") == 1


def test_a_wheel_runs_the_demo_outside_the_checkout(tmp_path):
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT], check=True)
    subprocess.run([*pip, "install", "--no-deps", "--target", tmp_path / "site", *tmp_path.glob("*.whl")], check=True)
    assert {path.name for path in (ROOT / "ar_sdk").iterdir()} - {"__pycache__"} <= {
        path.name for path in (tmp_path / "site/ar_sdk").iterdir()
    }
    code = "import ar_sdk.weights as w, ar_sdk.cli.main as cli; print(w.__file__); exit(cli.main(['demo']))"
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path / "site", capture_output=True, text=True)
    assert done.returncode == 0 and done.stdout.startswith(str(tmp_path))
