import json
import re
import subprocess
import sys

import numpy as np
import pytest
from conftest import ROOT, loose, mean_iou, write_boxes, write_frames, write_video

from ar_sdk import Box, Follower
from ar_sdk.io.masks import read_labels
from ar_sdk.io.video import Source


@pytest.fixture
def box(shots):
    return ",".join(map(str, shots[0].box))


def test_demo(cli, tmp_path):
    status, printed = cli("demo", "--out", tmp_path / "demo.mp4")
    before, after = map(float, re.search(r"(\S+) before refinement, (\S+) after", printed).groups())
    assert status == 0 and "synthetic" in printed and after > max(before + 0.2, 0.8)
    assert Source(tmp_path / "demo.mp4").length == 90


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


def test_masks_replace_an_earlier_runs_but_nobody_elses(cli, tmp_path, frames, shots, box):
    command = "--box", box, "--out", tmp_path / "out.txt", "--masks", tmp_path / "masks"
    cli("track", frames, *command)
    cli("track", write_frames(tmp_path / "short", shots[:2]), *command)
    assert len(list((tmp_path / "masks").iterdir())) == 2
    (tmp_path / "masks/00003.png").write_text("an annotation")
    assert cli("track", frames, *command)[0] == 1 and (tmp_path / "masks/00003.png").read_text() == "an annotation"


def test_a_missing_libgl_names_the_fix(tmp_path):
    (tmp_path / "cv2.py").write_text("raise ImportError('libGL.so.1: cannot open shared object file')")
    done = subprocess.run([sys.executable, "-m", "ar_sdk", "demo"], capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 1 and "headless" in done.stderr and done.stderr.count("\n") == 1


class TestRefine:
    @pytest.fixture
    def refine(self, cli, tmp_path, frames):
        def run(lines, *options):
            (tmp_path / "in.txt").write_text("\n".join(lines))
            status, printed = cli(
                "refine", frames, "--boxes", tmp_path / "in.txt", "--out", tmp_path / "out.txt", *options
            )
            return (
                [line.split(",") for line in (tmp_path / "out.txt").read_text().splitlines()]
                if status == 0
                else printed
            )

        return run

    @pytest.fixture
    def coarse(self, shots):
        return [shots[0].box] + [loose(shot.box) for shot in shots[1:8]]

    def test_absent_frames_stay_absent(self, refine, coarse, shots):
        lines = [";".join(map(str, box)).replace(".", ",") for box in coarse]
        rows = refine(["A title", "X;Y;W;H", *lines[:6], "0;0;0;0", "nan;nan;nan;nan"])
        assert rows[6:] == [["0"] * 4, ["nan"] * 4] and mean_iou(np.array(rows[:6], float), shots[:6]) > 0.85

    def test_corners_stay_corners(self, refine, coarse, shots):
        header, *rows = refine(["x1 y1 x2 y2", *(" ".join(map(str, box.corners)) for box in coarse)])
        assert header == ["x1", "y1", "x2", "y2"]
        assert mean_iou([Box.from_corners(*map(float, row)) for row in rows], shots[:8]) > 0.85

    def test_polygons_and_status_lines(self, refine, coarse, shots):
        lines = ["{0},{1},{2},{1},{2},{3},{0},{3}".format(*box.corners) for box in coarse]
        rows = refine([*lines[:6], "2", "0"])
        assert [len(row) for row in rows] == [8] * 6 + [1, 1] and rows[6:] == [["2"], ["0"]]
        assert np.array(rows[4], float).reshape(4, 2).mean(0) == pytest.approx(shots[4].box.centre, abs=6)

    def test_mot_keeps_its_order_and_columns_and_text_stays_text(self, refine, coarse, shots, tmp_path):
        lines = [f"{i + 1},7,{','.join(map(str, box))},0.5,=1+1,-1" for i, box in enumerate(coarse)]
        rows = refine(
            ["3,9,600,50,40,40,1,rock,-1", *lines], "--masks", tmp_path / "masks", "--video", tmp_path / "out.mp4"
        )
        assert rows[0] == ["3", "9", "600", "50", "40", "40", "1", "rock", "-1"]
        assert [row[:2] + row[6:] for row in rows[1:]] == [[str(i + 1), "7", "0.5", "'=1+1", "-1"] for i in range(8)]
        assert mean_iou(np.array([row[2:6] for row in rows[1:]], float), shots[:8]) > 0.85
        assert set(np.unique(read_labels(tmp_path / "masks/00005.png"))) == {0, 7}

    def test_a_wrong_length_names_the_line(self, refine, tmp_path):
        assert re.search("in.txt, line 9: .* has 8 frames", refine(["1,2,3,4"] * 9))
        assert re.search("in.txt, line 7: .* has 8 frames", refine(["1,2,3,4"] * 7))
        assert not (tmp_path / "out.txt").exists()

    def test_it_will_not_overwrite_its_input(self, cli, tmp_path, frames, coarse):
        path = write_boxes(tmp_path / "boxes.txt", coarse)
        (tmp_path / "link.txt").symlink_to(path)
        assert "also an input" in cli("refine", frames, "--boxes", path, "--out", tmp_path / "link.txt")[1]


def test_bench_gives_each_row_a_baseline(cli, tmp_path):
    groups = "core", "runtimes", "calls", "frames", "adapters"
    assert cli("bench", "--seconds", "0", "--json", tmp_path / "times.json", "--only", *groups)[0] == 0
    rows = json.loads((tmp_path / "times.json").read_text())
    assert len(rows) > 10 and all(row["speed"] == row["baseline_median"] / row["median"] > 0 for row in rows)


def test_the_readmes_snippets_run(tmp_path, monkeypatch, shots, cli):
    monkeypatch.chdir(tmp_path)
    write_video(tmp_path / "video.mp4", shots[:6])
    readme, names = (ROOT / "README.md").read_text(), {}
    for snippet in re.findall(r"```python\n(.*?)```", readme, re.DOTALL):
        exec(snippet, names)
    assert shots[5].box.iou(Box(*names["box"])) > 0.8
    write_boxes(tmp_path / "my-clips/one/groundtruth.txt", [shot.box for shot in shots[:6]])
    write_frames(tmp_path / "my-clips/one", shots[:6])
    commands = re.findall(r"^ar-sdk ([^#\n]*)", "".join(re.findall(r"```sh\n(.*?)```", readme, re.DOTALL)), re.M)
    assert commands and all(cli(*command.split())[0] == 0 for command in commands)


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
