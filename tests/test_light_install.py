"""The core, with no extra. `run.py package` runs these again from a wheel, on the oldest releases that it allows."""

import configparser
import re
import subprocess
import sys
from importlib import resources

import cv2
import numpy as np
import pytest

import ar_sdk
from ar_sdk.core.extras import EXTRAS
from tests.conftest import ROOT, follow, loose, mean_iou, write_boxes, write_video

JOBS = """
import importlib.abc, sys
from ar_sdk.core.extras import EXTRAS

class Absent(importlib.abc.MetaPathFinder):
    def find_spec(self, name, path, target=None):
        if name in set().union(*EXTRAS.values()):
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)

sys.meta_path.insert(0, Absent())
import ar_sdk
from ar_sdk.cli.main import main

ar_sdk.wrap, ar_sdk.Follower, ar_sdk.MultiRefiner, ar_sdk.Detection, ar_sdk.draw
for command in sys.argv[1:]:
    print(main([*command.split(), *["--device=cpu"] * (command != "export")]))
for attempt in (lambda: ar_sdk.Segmenter, lambda: ar_sdk.RTMDNet, lambda: ar_sdk.Refiner(device="cuda")):
    try:
        attempt()
    except ImportError as error:
        print(error, file=sys.stderr)
"""


def test_the_core_commands_need_no_extra_and_the_others_name_theirs(tmp_path, shots, box):
    write_video(tmp_path / "clip.mp4", shots[:6])
    write_boxes(tmp_path / "coarse.txt", [shots[0].box] + [loose(shot.box) for shot in shots[1:6]])
    write_boxes(tmp_path / "keys.txt", [shots[0].box, *[(0, 0, 0, 0)] * 4, shots[5].box])
    core = [
        "demo",
        f"track clip.mp4 --box {box} --out tracked.txt --video tracked.mp4 --masks masks",
        "refine clip.mp4 --boxes coarse.txt --out refined.txt",
        "fill clip.mp4 --boxes keys.txt --out filled.txt",
    ]
    others = [
        "export",
        "demo --runtime torch",
        "demo --model precise",
        "segment clip.mp4 --out a.txt",
        "train . --out a",
    ]
    done = subprocess.run([sys.executable, "-c", JOBS, *core, *others], cwd=tmp_path, capture_output=True, text=True)
    assert re.findall(r"^\d$", done.stdout, re.M) == ["0"] * len(core) + ["1"] * len(others), done.stderr
    named = re.findall(r"pip install '\.\[(\w+)\]'", done.stderr)
    assert named == ["torch", "torch", "precise", "precise", "train", "precise", "torch", "torch"]
    for name in ("tracked.txt", "refined.txt", "filled.txt"):
        assert mean_iou(np.loadtxt(tmp_path / name, delimiter=","), shots[:6]) > 0.85


@pytest.mark.parametrize("runtime", ["int8", "onnx"])
def test_the_packaged_graphs_run(shots, runtime):
    refiner = ar_sdk.Refiner(runtime=runtime)
    assert mean_iou(follow(refiner, shots[:4]), shots[:4]) > 0.85
    mask = refiner.predict(*shots[4][:2]).mask
    assert (mask & shots[4].mask).sum() / (mask | shots[4].mask).sum() > 0.8


def test_an_opencv_tracker_is_wrapped(shots):
    tracker = ar_sdk.wrap(cv2.TrackerCSRT.create())
    frames = [cv2.cvtColor(shot.pixels, cv2.COLOR_RGB2BGR) for shot in shots[:4]]
    tracker.init(frames[0], tuple(map(int, shots[0].box)))
    assert mean_iou([tracker.update(frame)[1] for frame in frames[1:]], shots[1:4]) > 0.85


def test_every_module_is_packaged():
    installed = resources.files("ar_sdk")
    assert all((installed / str(path.relative_to(ROOT / "ar_sdk"))).is_file() for path in ROOT.glob("ar_sdk/**/*.py"))


def test_each_extra_installs_the_modules_that_its_errors_promise():
    settings = configparser.ConfigParser()
    settings.read(ROOT / "setup.cfg")
    for extra, modules in EXTRAS.items():
        assert set(re.findall(r"^\w+", settings["options.extras_require"][extra].replace("-", "_"), re.M)) == modules


def test_a_missing_libgl_names_the_fix(tmp_path):
    (tmp_path / "cv2.py").write_text("raise ImportError('libGL.so.1: cannot open shared object file')")
    done = subprocess.run([sys.executable, "-m", "ar_sdk", "demo"], capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 1 and "headless" in done.stderr and done.stderr.count("\n") == 1
