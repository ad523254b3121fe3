import csv
import io
import tracemalloc

import numpy as np
import pytest

from ar_sdk import Box
from ar_sdk.formats import annotations, text
from ar_sdk.formats.annotations import NO_ID, Annotation
from ar_sdk.formats.reading import read_annotations
from ar_sdk.io.video import Source


@pytest.fixture
def read(tmp_path):
    def run(content, *arguments, **settings):
        (tmp_path / "boxes.txt").write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_annotations(tmp_path / "boxes.txt", *arguments, **settings)

    return run


def boxes_of(file):
    return [row.box and tuple(row.box) for row in file]


LABELS = ["car", "Piéton", "a, b", "c;d", 'the "big" one', "#3", "two\nlines", ""]
LAYOUTS = {  # the header, whether it may be left out, whether there are ids, and a row's cells
    "xywh": ("X Y Width Height", True, False, lambda f, i, b, label: [*b]),
    "counted": ("frame x y w h", False, False, lambda f, i, b, label: [f + 1, *b]),
    "corners": ("x_min y_min x_max y_max label", False, False, lambda f, i, b, label: [*b.corners, label]),
    "centres": ("cx cy w h score", False, False, lambda f, i, b, label: [*b.centre, b.w, b.h, 0.5]),
    "voc": ("width height xmin ymin xmax ymax", False, False, lambda f, i, b, label: [1920, 1080, *b.corners]),
    "polygon": (
        "x1 y1 x2 y2 x3 y3 x4 y4",
        True,
        False,
        lambda f, i, b, _: np.take(b.corners, [0, 1, 2, 1, 2, 3, 0, 3]),
    ),
    "mot": (
        "frame id bb_left bb_top bb_width bb_height conf x y z",
        True,
        True,
        lambda f, i, b, label: [f + 1, i, b.x + 1, b.y + 1, b.w, b.h, 0.75, -1, -1, -1],
    ),
    "reordered": ("id frame top left height width", False, True, lambda f, i, b, _: [i, f + 1, b.y, b.x, b.h, b.w]),
    "supervision": (
        "x_min y_min x_max y_max class_name confidence tracker_id frame_index",
        False,
        True,
        lambda f, i, b, label: [*b.corners, label, 0.5, i, f],
    ),
}


def saved(rng, header, rows):
    """The table as one of the ways in which people and programs save it."""
    styles = [(",", "."), ("\t", "."), (";", ","), (";", "."), ("\t", ","), (",", ","), (" ", ".")]
    separator, mark = styles[rng.integers(len(styles))]
    pad = " " * rng.integers(2) * (separator != " ")
    rows = [[c if isinstance(c, str) else pad + f"{c:g}".replace(".", mark) for c in row] for row in rows]
    rows = [header, *rows] if header else rows
    if separator != " " and rng.random() < 0.3:
        rows = [["", *row, "", ""] for row in rows]
    if rng.random() < 0.5:
        rows[:0] = [["Results of run 3, 2026-05-17"], []]
    content, quote_all = io.StringIO(), rng.random() < 0.2 or separator == " "
    settings = {"delimiter": separator, "lineterminator": ["\n", "\r\n", "\r"][rng.integers(3)]}
    for row in rows + [[]] * rng.integers(3):
        quoting = csv.QUOTE_ALL if quote_all or any("\n" in cell for cell in row) else csv.QUOTE_MINIMAL
        csv.writer(content, quoting=quoting, **settings).writerow(row)
    return content.getvalue().encode(["utf-8", "utf-8-sig", "cp1252"][rng.integers(3)])


def random_box(rng):
    return Box(*(rng.integers([-80, -80, 20, 20], [4000, 4000, 800, 800]) / 4 // 0.5 * 0.5).tolist())


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_saved_table_reads_as_the_clean_one_and_its_output_reads_back(read, layout):
    names, optional, many, cells = LAYOUTS[layout]
    for seed in range(40):
        rng = np.random.default_rng(seed)
        ids = (3, 7) if many else (1,)
        truth = [(frame, each, random_box(rng)) for frame in range(rng.integers(2, 12)) for each in ids]
        truth.sort(key=lambda row: row[seed % 2])
        header = [] if optional and rng.random() < 0.5 else names.split()
        rows = [cells(*row, LABELS[rng.integers(len(LABELS))]) for row in truth]
        file = read(saved(rng, header, rows))
        assert [row[:3] for row in file] == truth, seed

        unchanged = file.dump()
        assert read(unchanged).dump() == unchanged, seed
        for index in rng.choice(len(truth), 2):
            truth[index] = (*truth[index][:2], random_box(rng))
            file.change(index, truth[index][2])
        assert [row[:3] for row in read(file.dump())] == truth, seed
        written = list(csv.reader(io.StringIO(file.dump().decode("utf-8", "surrogateescape"))))
        assert written[: bool(header)] == [header] * bool(header), seed
        if layout in ("corners", "supervision"):
            kept = [row[4].encode("utf-8", "surrogateescape").replace(b"\xe9", "é".encode()) for row in written[1:]]
            assert kept == [row[4].encode() for row in rows], seed


def test_the_streamed_writers_read_back(read):
    rng = np.random.default_rng(0)
    rows = [Annotation(frame, each, random_box(rng), score=0.25) for frame in range(5) for each in (1, 9)]
    assert list(read("".join(map(text.mot_line, rows)))) == rows
    assert text.mot_line(Annotation(0, 2, Box(0, 0, 8, 9), score=0)) == "1,2,1.00,1.00,8.00,9.00,0.01,-1,-1,-1\n"
    boxes = [rows[0].box, None, rows[1].box]
    assert [row.box for row in read("".join(map(text.box_line, boxes)))] == boxes


@pytest.mark.parametrize(
    "content",
    [
        "X1,Y1,X2,Y2\n10,20,40,60",
        "x0 y0 x1 y1\n10   20\t40 60",
        "# x (px),y (px),w (px),h (px)\n# first try\n10,20,30,40",
        "h,w,y,x,score\n40,30,20,10,0.9",
        "width,height,bbox_x,bbox_y,bbox_width,bbox_height\n640,480,10,20,30,40",
        "width,height,x,y,w,h\n640,480,10,20,30,40",
        "x,y,xmin,ymin,xmax,ymax\n25,40,10,20,40,60",
        ",x,y,w,h\n0,10,20,30,40",
        "label\tx\ty\tnote\tw\th\ncar\t10\t20\t\t30\t40",
        "x\t\ty\tw\th\n10\t20\t30\t\t\t40",
        "25,20,40,40,25,60,10,40",
        "m10,20,30,40,0,1200",
        "m0,0,100,100,2010,30,3870,1,4089",
    ],
)
def test_each_convention(read, content):
    assert boxes_of(read(content)) == [(10, 20, 30, 40)]


def test_only_the_boxs_own_columns_change(read):
    file = read("width,height,xmin,ymin,xmax,ymax,cx,cy,label\n640,480,10,20,40,60,25,40,Pi\xe9ton\n".encode("cp1252"))
    file.change(0, Box(1, 2, 4, 6))
    assert file.dump().splitlines()[1] == b"640,480,1.00,2.00,5.00,8.00,3.00,5.00,Pi\xe9ton"


def test_absence_and_status_lines(read):
    content = "1.0\n9,2,3,4\n0,0,0,0\nNaN,NaN,NaN,NaN\n-1,-1,-1,-1\n90,99,30,-4\n#N/A,#N/A,#N/A,#N/A\n2.0\n0\n"
    assert boxes_of(read(content)) == [None, (9, 2, 3, 4)] + [None] * 7 and read(content).dump() == content.encode()
    assert boxes_of(read("frame,x,y,w,h\n1,,,,\n2,9,2,3,4\n")) == [None, (9, 2, 3, 4)]


@pytest.mark.parametrize("tail", ["", ",1", ",1,1", ",1,1,0.5", ",0.9,-1,-1,-1"])
@pytest.mark.parametrize("first", [0, 1])
def test_mot_of_any_width_counts_pixels_from_one_and_keeps_its_frame_numbers(read, tail, first):
    content = f"{first + 1},7,11,21,30,40{tail}\n{first},-1,110,220,30,45{tail}\n"
    assert [row[:3] for row in read(content)] == [(1, 7, (10, 20, 30, 40)), (0, NO_ID, (109, 219, 30, 45))]
    assert read(content).dump() == content.encode()


def test_the_first_frame_can_be_given(read):
    assert [row.frame for row in read("3,1,9,9,5,5\n", first_frame=0)] == [3]
    with pytest.raises(ValueError, match="line 1: frame 3 is before frame 5"):
        read("3,1,9,9,5,5\n", first_frame=5)


@pytest.mark.parametrize(
    ("tails", "ignored"),
    [(("1,1,1", "0,7,1"), [False, True]), (("0,7,1",) * 2, [True] * 2), (("0,-1,-1,-1",) * 2, [False] * 2)],
)
def test_mots_zero_means_ignore_unless_no_row_has_a_score(read, tails, ignored):
    assert [row.ignored for row in read("1,1,9,9,5,5,{}\n1,2,9,9,5,5,{}\n".format(*tails))] == ignored


def test_ids_may_be_names_or_missing(read):
    rows = "frame,track_id,x,y,w,h\n1,cat,9,9,5,5\n1,4,9,9,5,5\n2,cat,9,9,5,5\n2,,9,9,5,5\n2,dog,9,9,5,5\n"
    assert [row.id for row in read(rows)] == [5, 4, 5, NO_ID, 6]
    assert [row.id for row in read("frame,x,y,w,h\n1,9,9,5,5\n1,9,9,5,5\n")] == [NO_ID] * 2
    assert [row[:2] for row in read("frame,x,y,w,h\n1,9,9,5,5\n4,9,9,5,5\n")] == [(0, 1), (3, 1)]


def test_rows_find_their_frames_by_image_name(read, frames):
    file = read(
        "filename,xmin,ymin,xmax,ymax\nC:\\a\\00005.jpg,9,9,15,15\nC:\\a\\00002.jpg,9,9,15,15\n", Source(frames)
    )
    assert [row.frame for row in file] == [5, 2]
    file.add(Annotation(3, 1, Box(1, 2, 3, 4)))
    assert file.dump().splitlines()[3] == b"C:\\a\\00003.jpg,1.00,2.00,4.00,6.00"
    with pytest.raises(ValueError, match=r"line 3: 'other\.jpg' is not among the images"):
        read("filename,x,y,w,h\n00002.jpg,9,9,5,5\nother.jpg,9,9,5,5\n", Source(frames))


@pytest.mark.parametrize("column", [0, 1])
@pytest.mark.parametrize(("tail", "added"), [("1,3,0.5", "1,3,0.5"), ("1,-1,-1,-1", "0.25,-1,-1,-1")])
def test_added_rows_keep_the_files_order_and_its_flags(read, column, tail, added):
    pairs = sorted(((frame, each) for frame in (1, 2, 3) for each in (4, 8)), key=lambda pair: pair[column])
    lines = [f"{f},{i},2.00,3.00,5.00,6.00,{added}" if f == 2 else f"{f},{i},9,9,5,5,{tail}" for f, i in pairs]
    file = read("\n".join(line for line in lines if not line.startswith("2,")))
    for each in (8, 4):
        file.add(Annotation(1, each, Box(1, 2, 5, 6), score=0.25))
    assert file.dump().decode().splitlines() == lines
    assert file.dump(frames=2).decode().splitlines() == [line for line in lines if not line.startswith("3,")]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("9,2,3,4\n9,2,3\n", "line 2.*3 values"),
        ("9,2,3,4\n9,2,x,4\n", "line 2.*'x'"),
        ("9,2,3,4\n9,2,,4\n", "line 2.*blank"),
        ("9,2,3,4\n9,2,inf,4\n", "line 2.*'inf'"),
        ("9,2,x,4\n9,2,3,4\n", "line 1"),
        ("9,2,3,4\n#DIV/0!,2,3,4\n", "line 2.*DIV"),
        ("5,2,3,4,9\n", "line 1.*ambiguous"),
        ("1,5;2;3;4\n1.25;2;3;4\n", "line 2.*decimal mark"),
        ('"1,234",20,30,40\n', "line 1.*thousands"),
        ("999;20;30;40\n1.002;20;30;40\n", "line 2.*thousands"),
        ("x,y,w,h\n44,5,93,5,62,0,42,0\n", "line 2.*8 values where the header has 4"),
        ('x,y,w,h,label\n9,2,3,4,"big\n9,2,3,4,small\n', "line 2.*quotation mark"),
        ("l,t,r,b\n10,20,40,60\n", "line 1.*known names are x,y,w,h"),
        ("startX;startY;endX;endY;name\n10;20;40;60;a\n", "line 1.*known names"),
        ("frame,id,l,t,r,b\n1,1,10,20,40,60,1,-1,-1,-1\n", "line 1.*known names"),
        ("x (%),y (%),w (%),h (%)\n10,38,14,17\n", "line 1.*known names"),
        ("x,y,w,h,w\n9,2,3,4,5\n", "line 1.*same name"),
        ("x,y,w,h\n0.1,0.4,0.15,0.17\n", "from 0 to 1"),
        ("0.17 0.47 0.14 0.17\n0 0 0 0\n", "from 0 to 1"),
        ("1,1,0.1,0.4,0.15,0.17\n", "from 0 to 1"),
        ("1,44,94,62,42,0.9\n2,44,94,62,42,0.8\n", "does not look like MOT"),
        ("1,44,94,62,42,90\n2,46,94,62,42,80\n3,48,94,62,42,85\n", "does not look like MOT"),
        ("1,44.5,94,62,42,0.9\n", "line 1.*id 44.5.*header"),
        ("".join(f"{9 + 3 * i},20,{60 + 3 * i},70\n" for i in range(9)), "corners.*--format"),
        ("1,1,5,5,5,5\n1,1,6,6,6,6\n", "line 2.*twice"),
        ("-1,1,5,5,5,5\n", "line 1.*whole number from 0"),
        ("9,2,3,4\n".encode("utf-16"), "not UTF-8"),
        ("x,y,w,h\n", "no boxes"),
        ("", "no boxes"),
    ],
)
def test_an_ambiguous_file_is_refused_with_the_cause(read, content, words):
    with pytest.raises(ValueError, match=f"boxes.txt.*{words}"):
        read(content)


@pytest.mark.parametrize("header", ["w,h,x,y,width,height", "width,height,x,y,object_w,object_h"])
def test_the_images_size_is_never_taken_for_the_boxs(read, frames, header):
    with pytest.raises(ValueError, match="size of the whole image"):
        read(f"{header}\n854,480,44,93,62,42\n", Source(frames))


def test_a_row_added_after_an_ignored_one_is_not_ignored(read):
    file = read("1,1,9,9,5,5,1,1,1\n2,1,9,9,5,5,0,1,1\n4,1,9,9,5,5,1,1,1\n")
    file.add(Annotation(2, 1, Box(1, 2, 5, 6), score=0.25))
    assert [(row.frame, row.ignored) for row in read(file.dump())] == [(0, False), (1, True), (2, False), (3, False)]


def test_format_settles_what_the_numbers_are(read):
    assert boxes_of(read("l,t,r,b\n10,20,40,60\n", layout="corners")) == [(10, 20, 30, 40)]
    assert boxes_of(read("y1,x1,y2,x2\n20,10,60,40\n", layout="corners")) == [(10, 20, 30, 40)]
    assert read("l,t,r,b\n10,20,40,60\n", layout="corners").dump() == b"l,t,r,b\n10,20,40,60\n"


def test_memory_stays_near_the_files_size(tmp_path):
    (path := tmp_path / "big.txt").write_text(
        "".join(f"{i // 20 + 1},{i % 20},1249.49,540.49,68.94,128.42,1,-1,-1,-1\n" for i in range(10_000))
    )
    tracemalloc.start()
    read_annotations(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 6 * path.stat().st_size


def test_limits(read, monkeypatch):
    monkeypatch.setattr(annotations, "MAX_ROWS", 3)
    with pytest.raises(ValueError, match="limit of 3 rows"):
        read("9,2,3,4\n" * 4)
    with pytest.raises(ValueError, match="limit of 1 MB for a line"):
        read("9," * 2**20)
    monkeypatch.setattr(text, "MAX_BYTES", 2**20)
    with pytest.raises(ValueError, match="limit of 1 MB"):
        read("9,2,3,4\n" * 2**18)
