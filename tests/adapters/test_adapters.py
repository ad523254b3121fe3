import copy
import pickle
import sys

import cv2
import numpy as np
import pytest
from PIL import Image

import ar_sdk
from ar_sdk import Box, Refiner
from ar_sdk.adapters import opencv
from tests.conftest import bgr, example, loose, mean_iou, run, write_boxes, write_frames, write_got10k, write_video


class Replay:
    """A tracker of our own small protocol."""

    lost = False

    def __init__(self, boxes):
        self.boxes, self.written = list(boxes), []

    def initialize(self, frame, box):
        pass

    def track(self, frame):
        return self.boxes.pop(0)

    def set_box(self, box):
        self.written.append(box)


def test_the_refined_box_is_reported_and_fed_back(shots):
    host = Replay(loose(shot.box) for shot in shots)
    boxes = run(ar_sdk.wrap(host), shots)
    assert mean_iou(boxes, shots) > 0.85 and host.written == boxes


@pytest.mark.parametrize("reason", ["turned off", "lost", "unsure", "no box"])
def test_feedback_is_held_back(shots, reason):
    reported = {"unsure": Box(600, 300, 110, 60), "no box": None}.get(reason, loose(shots[0].box))
    host = Replay([reported])
    host.lost = reason == "lost"
    (box,) = run(ar_sdk.wrap(host, feedback=reason != "turned off"), shots[:1])
    assert host.written == [] and (box == reported) == (reason in ("unsure", "no box"))


def test_a_wrapper_stands_in_for_its_host_and_has_its_own_state(shots):
    refiner = Refiner()
    one, other = (ar_sdk.wrap(Replay([loose(shots[1].box)]), refiner) for _ in range(2))
    one.initialize(shots[0].pixels, shots[0].box)
    other.initialize(shots[0].pixels, (600, 300, 110, 60))
    one.gain = 3
    assert one.host.gain == 3 and one.written is one.host.written
    for each in (pickle.loads(pickle.dumps(one)), copy.deepcopy(one), one):
        assert each.track(shots[1].pixels).iou(shots[1].box) > 0.85


def test_an_unknown_tracker_is_shown_the_protocol():
    with pytest.raises(TypeError, match="def set_box"):
        ar_sdk.wrap(object())
    with pytest.raises(TypeError, match="already"):
        ar_sdk.wrap(ar_sdk.wrap(Replay([])))


@pytest.mark.parametrize("name", ["csrt", "kcf", "mil"])
def test_opencv_keeps_its_interface_and_gains(shots, name):
    figures = []
    for tracker in (opencv.create(name), ar_sdk.wrap(opencv.create(name), feedback="force")):
        tracker.init(bgr(shots[0]), tuple(map(int, shots[0].box)))
        results = [tracker.update(bgr(shot)) for shot in shots]
        assert all(type(ok) is bool and type(box) is tuple and {*map(type, box)} == {int} for ok, box in results)
        figures.append(mean_iou([box for _, box in results], shots))
    assert figures[1] > max(figures[0] + 0.1, 0.8)


def test_kcf_takes_grey_frames_fractional_boxes_and_a_second_start(shots):
    tracker, grey = ar_sdk.wrap(opencv.create("kcf")), shots[0].pixels[..., :1]
    for _ in range(2):
        tracker.init(grey, np.add(shots[0].box, 0.3))
        ok, box = tracker.update(grey[..., 0])
        assert ok and shots[0].box.iou(Box(*box)) > 0.8
    assert tracker.update(np.zeros_like(grey)) == (False, (0, 0, 0, 0))


def test_a_missing_wheel_is_named(monkeypatch):
    monkeypatch.delattr(cv2, "TrackerKCF")
    with pytest.raises(ImportError, match="opencv-contrib-python"):
        opencv.create("kcf")


def test_a_got10k_tracker_keeps_its_interface(tmp_path, shots):
    from got10k.trackers import IdentityTracker

    tracker, files = ar_sdk.wrap(IdentityTracker()), sorted(write_frames(tmp_path, shots[:6]).iterdir())
    boxes, seconds = tracker.track(files, np.array(shots[0].box))
    assert tracker.name == "IdentityTracker+AR" and tracker.is_deterministic and seconds.shape == (6,)
    assert mean_iou(boxes, shots[:6]) > 0.85 and isinstance(tracker.update(Image.open(files[5])), np.ndarray)


def test_the_got10k_example_runs_its_experiment_and_report(tmp_path, monkeypatch, capsys, shots):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "Agg")
    refined, alone = example("got10k_experiment.py", monkeypatch, capsys, write_got10k(tmp_path, shots[:12]))[-2:]
    assert refined.startswith("RTMDNet+AR ") and float(refined.split()[-1]) > float(alone.split()[-1]) > 0.5


@pytest.mark.parametrize("name", ["opencv_tracker.py", "rtmdnet_tracker.py"])
def test_the_examples_that_need_no_host(tmp_path, monkeypatch, capsys, shots, name):
    lines = example(name, monkeypatch, capsys, write_video(tmp_path / "in.mp4", shots[:6]), *shots[0].box)
    assert mean_iou(np.loadtxt(lines, delimiter=","), shots[1:6]) > 0.85


@pytest.mark.parametrize(("given", "output"), [("rectangle", "box"), ("polygon", "box"), ("mask", "mask")])
def test_vot_toolkit_drives_the_entry_point(tmp_path, shots, given, output):
    from vot.dataset import load_sequence
    from vot.region import Mask, Polygon, Rectangle
    from vot.tracker import ObjectStatus, Tracker

    write_frames(tmp_path / "color", [shots[0], *shots[:4]], "{:08d}.jpg").joinpath("00000000.jpg").unlink()
    write_boxes(tmp_path / "groundtruth.txt", [shot.box for shot in shots[:4]])
    (tmp_path / "sequence").write_text("channels.color=color/%08d.jpg\nformat=default\nfps=30\n")
    sequence, rectangle = load_sequence(str(tmp_path)), Rectangle(*shots[0].box)
    region = {
        "rectangle": rectangle,
        "polygon": Polygon.convert(rectangle),
        "mask": Mask(shots[0].mask.astype(np.uint8)),
    }[given]
    command = f"{sys.executable} -m ar_sdk vot" + " --masks" * (output == "mask")
    entry = Tracker("ours", "test", command, "trax")
    with entry.runtime() as runtime:
        runtime.initialize(sequence.frame(0), [ObjectStatus(region, {})])
        status = [runtime.update(sequence.frame(index), []) for index in (1, 2, 3)][-1][0][0]
    assert isinstance(status.region, Mask) == (output == "mask") and float(status.properties["confidence"]) > 0.7
    assert shots[3].box.iou(Box.from_corners(*status.region.bounds())) > 0.8
