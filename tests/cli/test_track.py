import subprocess
import sys

import numpy as np
import pytest

from ar_sdk import Follower
from ar_sdk.io.masks import read_labels
from ar_sdk.io.video import Source
from tests.conftest import mean_iou, write_video


@pytest.mark.parametrize("tracker", ["follow", "csrt", "rtmdnet"])
def test_track_writes_boxes_video_and_masks(cli, tmp_path, shots, box, tracker):
    video, out = write_video(tmp_path / "in.mp4", shots[:10]), tmp_path / "new/boxes.txt"
    command = "track", video, "--box", box, "--tracker", tracker, "--out"
    assert cli(*command, out, "--video", tmp_path / "out.mp4", "--masks", tmp_path / "masks")[0] == 0
    boxes = np.loadtxt(out, delimiter=",")
    assert tuple(boxes[0]) == shots[0].box and mean_iou(boxes, shots[:10]) > 0.85
    assert len(list(Source(tmp_path / "out.mp4"))) == 10
    masks = sorted((tmp_path / "masks").iterdir())
    assert [path.name for path in masks] == [f"{index:05d}.png" for index in range(10)]
    assert all(
        (read_labels(path) != shot.mask).sum() < 0.3 * shot.mask.sum() for path, shot in zip(masks, shots, strict=False)
    )
    assert cli(*command, tmp_path / "plain.txt")[0] == 0 and (tmp_path / "plain.txt").read_text() == out.read_text()


def test_a_box_may_start_left_of_the_frame(cli, tmp_path, frames):
    assert cli("track", frames, "--box", "-5,10,40,40", "--out", tmp_path / "out.txt")[0] == 0
    assert (tmp_path / "out.txt").read_text().startswith("-5.00,10.00")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (["missing.mp4"], "missing.mp4 does not exist"),
        (["junk.mp4"], "junk.mp4 is not a video"),
        (["."], "holds no images"),
        (["FRAMES", "--box", "2000,0,5,5"], "off the 854 x 480"),
        (["FRAMES", "--tracker", "nano"], "nanotrack_backbone_sim.onnx is missing"),
        (["FRAMES", "--tracker", "sort"], "no tracker 'sort'"),
        (["FRAMES", "--model", "junk.mp4"], "not a usable weight file"),
        (["FRAMES", "--video", "out.gif"], ".mp4"),
        (["FRAMES", "--masks", "FRAMES"], "also an input"),
        (["FRAMES", "--video", "out.txt"], "two outputs"),
    ],
)
def test_a_failure_is_one_line_and_destroys_nothing(cli, tmp_path, monkeypatch, frames, box, change, words):
    monkeypatch.chdir(tmp_path)
    files = {"junk.mp4": "junk", "out.txt": "earlier"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    status, printed = cli(
        "track", "--box", box, "--out", "out.txt", *(frames if word == "FRAMES" else word for word in change)
    )
    assert status == 1 and words in printed and printed.count("\n") == 1
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == files


def test_an_interrupt_keeps_earlier_outputs_and_the_finished_frames(cli, tmp_path, monkeypatch, frames, box):
    out, video, masks = tmp_path / "out.txt", tmp_path / "out.mp4", tmp_path / "masks"
    command = "track", frames, "--box", box, "--out", out, "--video", video, "--masks", masks
    cli(*command)
    earlier = {path: path.read_bytes() for path in (out, video, *masks.iterdir())}
    advance, calls = Follower.advance, iter(range(3))

    def interrupted(self, frame):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        return advance(self, frame)

    monkeypatch.setattr(Follower, "advance", interrupted)
    status, printed = cli(*command)
    assert status == 130 and "4 finished frames" in printed
    assert {path: path.read_bytes() for path in earlier} == earlier
    assert len((tmp_path / "out.partial.txt").read_text().splitlines()) == 4
    assert len(list(Source(tmp_path / "out.partial.mp4"))) == len(list((masks / "partial-masks").iterdir())) == 4


def test_a_full_disk_leaves_whole_lines(tmp_path, frames, box):
    pytest.importorskip("resource")
    limit = "import resource as r, ar_sdk.cli.main as cli; r.setrlimit(r.RLIMIT_FSIZE, (100, 100)); exit(cli.main())"
    command = [sys.executable, "-B", "-c", limit, "track", frames, "--box", box, "--out", tmp_path / "out.txt"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert np.loadtxt(tmp_path / "out.txt", delimiter=",").shape == (3, 4)


def test_a_users_own_tracker_is_found_in_the_current_folder(cli, tmp_path, monkeypatch, frames, shots, box):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])
    (tmp_path / "my_tracker.py").write_text(
        "class Lazy:\n"
        "    def initialize(self, frame, box): self.box = box\n"
        "    def track(self, frame): return self.box\n"
        "    def set_box(self, box): self.box = box\n"
    )
    assert cli("track", frames, "--box", box, "--out", "boxes.txt", "--tracker", "my_tracker:Lazy")[0] == 0
    assert mean_iou(np.loadtxt("boxes.txt", delimiter=","), shots[:8]) > 0.8
