import csv

import numpy as np

from ar_sdk.io.masks import read_labels
from ar_sdk.io.video import Source
from tests.conftest import mean_iou, write_boxes, write_frames


def mot(shots, *frames, identity=5):
    return [[frame + 1, identity, *np.add(shots[frame].box, [1, 1, 0, 0]), 1, -1, -1, -1] for frame in frames]


def test_sparse_mot_is_filled_scored_and_drawn(cli, frames, shots, tmp_path):
    sparse, out = write_boxes(tmp_path / "sparse.txt", mot(shots, 1, 3, 7)), tmp_path / "dense.txt"
    pictures = "--video", tmp_path / "out.mp4", "--masks", tmp_path / "masks"
    status, said = cli("fill", frames, "--boxes", sparse, "--out", out, "--scores", tmp_path / "scores.csv", *pictures)
    rows = np.loadtxt(out, delimiter=",")
    assert status == 0 and rows[:, 0].tolist() == list(range(2, 9))
    assert set(sparse.read_text().splitlines()) < set(out.read_text().splitlines())
    assert mean_iou(rows[:, 2:6] - [1, 1, 0, 0], shots[1:8]) > 0.92
    scores = list(csv.DictReader((tmp_path / "scores.csv").read_text().splitlines()))
    assert [(row["frame"], row["id"]) for row in scores] == [(frame, "5") for frame in "3567"]
    worst = next(row for row in scores if row["review"] == "1")
    assert f"worst first:\n  frame {worst['frame']}, object 5" in said and worst["frame"] != "3"
    mask = read_labels(tmp_path / "masks/00005.png") == 5
    assert (mask & shots[5].mask).sum() / (mask | shots[5].mask).sum() > 0.75
    assert len(list(Source(tmp_path / "out.mp4"))) == 8


def test_a_line_a_frame_file_has_its_empty_lines_between_boxes_filled(cli, frames, shots, tmp_path):
    sparse = write_boxes(tmp_path / "sparse.txt", [shots[i].box if i in (1, 5) else (0,) * 4 for i in range(8)])
    assert cli("fill", frames, "--boxes", sparse, "--out", tmp_path / "dense.txt")[0] == 0
    rows = np.loadtxt(tmp_path / "dense.txt", delimiter=",")
    assert mean_iou(rows[1:6], shots[1:6]) > 0.92 and not rows[[0, 6, 7]].any()


def test_a_failure_keeps_the_gaps_that_were_finished(cli, shots, tmp_path):
    folder = write_frames(tmp_path / "frames", shots[:8])
    (folder / "00006.jpg").write_bytes(b"not an image")
    sparse = write_boxes(tmp_path / "sparse.txt", mot(shots, 0, 3, 7))
    status, said = cli("fill", folder, "--boxes", sparse, "--out", tmp_path / "dense.txt")
    assert status == 1 and "00006.jpg" in said
    assert np.loadtxt(tmp_path / "dense.txt", delimiter=",")[:, 0].tolist() == [1, 2, 3]
