import json
import subprocess
import sys

import cv2
import numpy as np
import pytest

from ar_sdk import Box, MultiFollower
from ar_sdk.io.masks import read_labels
from ar_sdk.io.video import Source
from tests.conftest import mean_iou, write_frames, write_video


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
    advance, calls = MultiFollower.advance, iter(range(3))

    def interrupted(self, frame):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        return advance(self, frame)

    monkeypatch.setattr(MultiFollower, "advance", interrupted)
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


def side_by_side(folder, shots):
    """Two fish, the second 427 pixels to the right of the first."""
    return write_frames(folder, [shot._replace(pixels=np.tile(shot.pixels[:, :427], (1, 2, 1))) for shot in shots])


def twin(box):
    return box._replace(x=box.x + 427)


def text(box):
    return ",".join(map(str, box))


def read_mot(path):
    """Each row's box, with pixels from 0, by frame and id."""
    rows = np.loadtxt(path, delimiter=",", ndmin=2)
    return {(int(frame), int(id)): Box(x - 1, y - 1, w, h) for frame, id, x, y, w, h in rows[:, :6].tolist()}


@pytest.mark.parametrize("tracker", ["follow", "kcf"])
def test_every_box_is_followed(cli, tmp_path, shots, tracker):
    words = "--box", text(shots[0].box), "--box", text(twin(shots[0].box)), "--tracker", tracker
    out, masks = tmp_path / "out.txt", tmp_path / "masks"
    assert cli("track", side_by_side(tmp_path / "in", shots[:4]), *words, "--out", out, "--masks", masks)[0] == 0
    rows = read_mot(out)
    assert list(rows) == [(frame, id) for frame in (1, 2, 3, 4) for id in (1, 2)] and rows[1, 1] == shots[0].box
    assert rows[4, 1].iou(shots[3].box) > 0.8 and rows[4, 2].iou(twin(shots[3].box)) > 0.8
    labels = read_labels(masks / "00003.png")
    assert np.unique(labels[:, :427]).tolist() == [0, 1] and np.unique(labels[:, 427:]).tolist() == [0, 2]


def test_rows_start_renew_and_end_ids_and_later_rows_change_nothing_before_them(cli, tmp_path, shots):
    folder, given, out = side_by_side(tmp_path / "in", shots[:12]), tmp_path / "given.txt", tmp_path / "out.txt"
    boxes = {(2, 7): shots[1].box, (6, 7): shots[5].box, (6, 300): twin(shots[5].box), (10, 300): twin(shots[9].box)}
    lines = [f"{frame},{id},{b.x + 1},{b.y + 1},{b.w},{b.h},1,-1,-1,-1\n" for (frame, id), b in boxes.items()]
    given.write_text("".join(lines))
    assert cli("track", folder, "--boxes", given, "--out", out)[0] == 0
    rows = read_mot(out)
    assert rows.keys() == {(frame, 7) for frame in range(2, 10)} | {(frame, 300) for frame in range(6, 13)}
    assert all(rows[key] == box for key, box in boxes.items())
    assert rows[9, 7].iou(shots[8].box) > 0.7 and rows[12, 300].iou(twin(shots[11].box)) > 0.7
    given.write_text("".join(lines[:3]))
    assert cli("track", folder, "--boxes", given, "--out", out, "--end", 9)[0] == 0
    assert read_mot(out) == {key: box for key, box in rows.items() if key[0] <= 9}


def test_a_span_as_json_lines(cli, tmp_path, frames, shots):
    out = tmp_path / "out.jsonl"
    assert cli("track", frames, "--box", text(shots[2].box), "--start", 3, "--end", 6, "--out", out)[0] == 0
    records = [json.loads(line) for line in out.read_text().splitlines()]
    assert records[0] == {"frame": 3, "time": 0.0667, "id": 1, "box": list(shots[2].box), "score": 1}
    assert [each["frame"] for each in records] == [3, 4, 5, 6] and 0.6 < records[3]["score"] < 1
    assert mean_iou([each["box"] for each in records], shots[2:6]) > 0.85


@pytest.mark.parametrize("tracker", ["follow", "mil"])
def test_an_object_that_has_left_is_absent_in_the_text_and_the_video(cli, tmp_path, shots, box, tracker):
    panned = [shot._replace(pixels=shot.pixels[160:, 30 * index :][:, :300]) for index, shot in enumerate(shots[:19])]
    out, video, first = tmp_path / "out.txt", tmp_path / "out.mp4", shots[0].box._replace(y=shots[0].box.y - 160)
    words = "--box", text(first), "--tracker", tracker, "--out", out, "--video", video
    assert cli("track", write_frames(tmp_path / "in", panned), *words)[0] == 0
    lines = out.read_text().splitlines()
    gone = next(index for index, shot in enumerate(shots) if shot.box.corners[2] < 30 * index)
    assert "0,0,0,0" not in lines[:3] and lines[gone:] == ["0,0,0,0"] * (19 - gone)
    drawn = np.abs(list(Source(video))[-1].pixels.astype(int) - panned[-1].pixels).max(2) > 80
    assert drawn[:20].any() and not drawn[20:].any()  # the word "absent", and no box


def test_a_change_of_size_is_reported_and_the_frames_before_it_are_kept(cli, tmp_path, shots, box):
    changed = [*shots[:3], shots[3]._replace(pixels=shots[3].pixels[::2, ::2])]
    status, printed = cli("track", write_frames(tmp_path / "in", changed), "--box", box, "--out", tmp_path / "out.txt")
    assert status == 1 and "854 x 480 to 427 x 240" in printed and "3 finished frames" in printed
    assert mean_iou(np.loadtxt(tmp_path / "out.txt", delimiter=","), shots[:3]) > 0.85


def test_boxes_drawn_on_a_shrunken_frame_are_in_the_frames_pixels(cli, tmp_path, monkeypatch, frames, shots):
    monkeypatch.setattr("ar_sdk.io.selection.LARGEST", (427, 240))
    monkeypatch.setattr(cv2, "selectROIs", lambda title, image, **_: np.array([[10, 20, 30, image.shape[0] // 6]]))
    monkeypatch.setattr(cv2, "destroyAllWindows", lambda: None)
    monkeypatch.setenv("DISPLAY", "stood in for")
    command = "track", frames, "--select", "--end", 1, "--out", tmp_path / "out.txt"
    assert cli(*command)[0] == 0 and (tmp_path / "out.txt").read_text() == "20.00,40.00,60.00,80.00\n"
    monkeypatch.setattr(sys, "platform", "linux")
    monkeypatch.delenv("DISPLAY")
    monkeypatch.delenv("WAYLAND_DISPLAY", raising=False)
    assert "no display" in cli(*command)[1]


@pytest.mark.parametrize("count", [0, 1])
def test_ctrl_c_ends_a_live_run_well_unless_it_has_nothing_to_replace_the_output_with(
    cli, tmp_path, monkeypatch, frames, box, count
):
    def camera(source):
        yield from [Source(frames).first] * count
        raise KeyboardInterrupt

    monkeypatch.setattr(Source, "read_ahead", camera)
    (out := tmp_path / "out.txt").write_text("earlier")
    assert cli("track", "0", "--box", box, "--out", out)[0] == (0 if count else 130)
    assert (out.read_text() == "earlier") == (count == 0) and len(out.read_text().splitlines()) == 1
