import numpy as np
import pytest

from ar_sdk.formats.box_files import read_box_file, read_boxes


def read(tmp_path, text, reader=read_boxes):
    (tmp_path / "boxes.txt").write_bytes(text.encode())
    return reader(tmp_path / "boxes.txt")


@pytest.mark.parametrize("seed", range(150))
def test_a_file_as_people_save_it_reads_as_the_clean_one(tmp_path, seed):
    rng = np.random.default_rng(seed)
    boxes = (rng.uniform(1, 900, (rng.integers(1, 30), 4)) - [20, 20, 0, 0]).round(rng.integers(3))
    separator, mark = rng.choice(
        [(",", "."), (", ", "."), ("\t", "."), (" ", "."), ("   ", "."), (";", ","), ("\t", ",")]
    )
    lines = [separator.join(f"{value:g}".replace(".", mark) for value in box) + " " * rng.integers(3) for box in boxes]
    if rng.random() < 0.5:
        lines.insert(0, separator.join(rng.choice([["x", "y", "w", "h"], ["Left", "Top", "WIDTH", "Height"]])))
    if rng.random() < 0.5:
        lines[:0] = ["Results of run 3, 2026-05-17 10:30", ""]
    text = rng.choice(["", "\ufeff"]) + rng.choice(["\n", "\r\n"]).join(lines + [""] * rng.integers(4))
    assert read(tmp_path, text) == pytest.approx(boxes)


@pytest.mark.parametrize(
    "text",
    [
        "X1,Y1,X2,Y2\n10,20,40,60",
        "xmin;ymin;xmax;ymax\n10;20;40;60",
        "h,w,y,x,score\n40,30,20,10,0.9",
        "10,20,40,20,40,60,10,60",
        "25,20,40,40,25,60,10,40",
        '"10","20","30","40"',
        "10,20,30,40,,",
    ],
)
def test_each_convention(tmp_path, text):
    assert read(tmp_path, text).tolist() == [[10, 20, 30, 40]]


def test_absence_and_status_lines(tmp_path):
    boxes = read(tmp_path, "1\n1,2,3,4\n0,0,0,0\nNaN,NaN,NaN,NaN\n-1,-1,-1,-1\n2\n0\n")
    assert np.isnan(boxes[:, 0]).tolist() == [True, False, True, True, True, True, True]


@pytest.mark.parametrize("tail", ["", ",1", ",1,1", ",1,1,0.5", ",0.9,-1,-1,-1"])
def test_mot_of_any_width(tmp_path, tail):
    file = read(tmp_path, f"2,7,10,20,30,40{tail}\n1,8,110,220,30,45{tail}\n", read_box_file)
    assert file.many and [(row.frame, row.id, row.box.h) for row in file.rows] == [(1, 7, 40), (0, 8, 45)]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("1,2,3,4\n1,2,3\n", "line 2.*3 values"),
        ("1,2,3,4\n1,2,x,4\n", "line 2.*'x'"),
        ("1,2,x,4\n1,2,3,4\n", "line 1"),
        ("1,2,3,4\n50,50,-20,4\n", "line 2.*-20"),
        ("5,2,3,4,9\n", "line 1.*ambiguous"),
        ("1,5;2;3;4\n1.234;2;3;4\n", "line 2.*decimal mark"),
        ("cx,cy,w,h\n1,2,3,4\n", "line 1.*centres"),
        ("1,1,5,5,5,5\n1,1,6,6,6,6\n", "line 2.*twice"),
        ("0,1,5,5,5,5\n", "line 1.*start at 1"),
        ("frame,x,y,w,h\n1,1,2,3,4\n3,1,2,3,4\n", "line 3.*follow"),
        ("", "no boxes"),
    ],
)
def test_an_ambiguous_file_is_refused_by_line(tmp_path, text, words):
    with pytest.raises(ValueError, match=f"boxes.txt.*{words}"):
        read(tmp_path, text, read_box_file)
