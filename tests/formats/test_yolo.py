import numpy as np
import pytest
import supervision

from ar_sdk import Box
from ar_sdk.datasets.synthetic import Shot
from tests.conftest import loose, write_frames


def numbers(box, height=480):
    return " ".join(f"{v / s:.5f}" for v, s in zip((*box.centre, *box[2:]), (854, height) * 2, strict=True))


def read(cells):
    return Box.from_centre(*(float(cell) * size for cell, size in zip(cells, (854, 480) * 2, strict=True)))


@pytest.fixture
def run(cli, frames, tmp_path):
    def run(command, labels, source=frames):
        (tmp_path / "in").mkdir(exist_ok=True)
        for name, text in labels.items():
            (tmp_path / "in" / f"{name:05}.txt").write_bytes(text.encode())
        status, said = cli(command, source, "--boxes", tmp_path / "in", "--out", tmp_path / "out")
        return {path.stem: path.read_bytes().decode() for path in tmp_path.glob("out/*")} if status == 0 else said

    return run


@pytest.mark.parametrize(("line", "start"), [("2 {}", 1), ("2 {} 17", 1), ("2 {} 0.5 17", 1), ("2 17 {}", 2)])
def test_fill_keeps_each_dialect_and_every_other_line(run, shots, line, start):
    polygon = "0 0.1 0.1 0.2 0.1 0.2 0.2 0.1 0.2"
    labels = {frame: line.format(numbers(shots[frame].box)) + "\r\n" for frame in (0, 4)}
    filled = run("fill", labels | {2: polygon, "classes": "a\nb\nfish\n"})
    assert sorted(filled) == ["00000", "00001", "00002", "00003", "00004", "classes"]
    assert (filled["00000"], filled["00004"], filled["classes"]) == (labels[0], labels[4], "a\nb\nfish\n")
    kept, cells = (each.split() for each in filled["00002"].splitlines())
    assert kept == polygon.split() and len(cells) == len(labels[0].split())
    assert cells[0] == "2" and ("17" in cells) == ("17" in line)
    assert read(cells[start : start + 4]).iou(shots[2].box) > 0.85


def test_boxes_without_ids_are_linked_by_following_them(run, shots, tmp_path):
    """The lower fish swims backwards, and the two are listed in another order at the second keyframe."""
    pairs = list(zip(shots[0:24:4], shots[20::-4], strict=True))
    source = write_frames(tmp_path / "two", [Shot(np.vstack([a.pixels, b.pixels]), None, None) for a, b in pairs])
    truth = [(a.box, b.box._replace(y=b.box.y + 480)) for a, b in pairs]
    lines = [[f"0 {numbers(box, 960)}\n" for box in boxes] for boxes in truth]
    run("fill", {0: "".join(lines[0]), 5: "".join(lines[5][::-1])}, source)
    (tmp_path / "data.yaml").write_text("names: [fish]")
    found = supervision.DetectionDataset.from_yolo(*map(str, (source, tmp_path / "out", tmp_path / "data.yaml")))
    for path, boxes in zip(sorted(found.annotations), truth, strict=True):
        corners = sorted(found.annotations[path].xyxy.tolist(), key=lambda each: each[1])
        assert min(Box.from_corners(*each).iou(box) for each, box in zip(corners, boxes, strict=True)) > 0.8


def test_refine_tightens_a_tracks_boxes(run, shots):
    refined = run("refine", {i: f"0 {numbers(loose(shots[i].box) if i else shots[0].box)} 3" for i in range(8)})
    assert read(refined["00007"].split()[1:5]).iou(shots[7].box) > loose(shots[7].box).iou(shots[7].box) + 0.05


def test_labels_that_are_already_there_are_not_overwritten(run):
    assert run("fill", {0: "0 0.5 0.5 0.1 0.1"}) == {"00000": "0 0.5 0.5 0.1 0.1"}
    assert "already holds labels" in run("fill", {})


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        ({0: "0 10 20 30 40"}, "00000.txt, line 1: its numbers are not fractions"),
        ({0: "\n0 0.5 0.5 0.1"}, "line 2: a box needs"),
        ({0: "0 0,5 0,5 0,1 0,1"}, "'0,5'"),
        ({0: "0 0.5 0.5 0.1 0.1 4\n" * 2}, "track 4 is in this image twice"),
        ({"other": "0 0.5 0.5 0.1 0.1"}, "named as the images are"),
    ],
)
def test_labels_that_cannot_be_filled_name_the_cause(run, labels, cause):
    assert cause in run("fill", labels)
