import zipfile
from xml.etree import ElementTree

import pytest

from ar_sdk import Box
from ar_sdk.formats import cvat
from ar_sdk.formats.reading import read_annotations
from ar_sdk.io.video import Source
from tests.conftest import loose, write_frames


def box(frame, at, keyframe=1, outside=0, extra="", mood="calm"):
    corners = 'xtl="{:.2f}" ytl="{:.2f}" xbr="{:.2f}" ybr="{:.2f}"'.format(*at.corners)
    return (
        f'    <box frame="{frame}" keyframe="{keyframe}" outside="{outside}" occluded="0" {corners}{extra}>\n'
        f'      <attribute name="mood">{mood}</attribute>\n    </box>\n'
    )


def export(*tracks, task="<size>8</size>", size=(854, 480)):
    body = "".join(
        f'  <track id="{number}" label="poisson &amp; é" source="manual">\n{"".join(shapes)}  </track>\n'
        for number, shapes in enumerate(tracks)
    )
    return (
        '<?xml version="1.0" encoding="utf-8"?>\n<annotations>\n  <version>1.1</version>\n  <!-- a note -->\n'
        f"  <meta><job>{task}<bugtracker></bugtracker></job>"
        "<original_size><width>{}</width><height>{}</height></original_size></meta>\n".format(*size)
        + f"{body}</annotations>\n"
    )


def imported(path, track=0):
    """What CVAT takes from a file: only the keyframes."""
    nodes = ElementTree.parse(path).findall("track")[track].findall("box[@keyframe='1']")
    return {int(node.get("frame")): node for node in nodes}


def drawn(node):
    return Box.from_corners(*(float(node.get(name)) for name in cvat.CORNERS))


@pytest.fixture
def run(cli, frames, tmp_path):
    def run(command, text, source=frames):
        (tmp_path / "in.xml").write_text(text, "utf-8")
        status, said = cli(command, source, "--boxes", tmp_path / "in.xml", "--out", tmp_path / "out.xml")
        return tmp_path / "out.xml" if status == 0 else said

    return run


POINTS = [
    '    <points frame="1" keyframe="1" outside="0" occluded="0" points="1.00,2.00" z_order="0">\n    </points>\n'
]


def test_fill_replaces_the_lines_with_keyframes_and_keeps_all_else(run, shots):
    lines = [box(frame, loose(shots[frame].box), keyframe=0) for frame in (1, 2, 3, 7)]
    ends = [box(0, shots[0].box), box(6, shots[6].box, mood="cross")]
    turned = [box(0, shots[0].box, extra=' rotation="12.00"'), box(5, shots[5].box)]
    text = export([ends[0], *lines[:3], ends[1], lines[3]], POINTS, turned)
    out = run("fill", text)
    boxes, written = imported(out), out.read_text("utf-8")
    assert list(boxes) == list(range(7))
    assert min(drawn(node).iou(shots[frame].box) for frame, node in boxes.items()) > 0.85
    assert [node.findtext("attribute") for node in boxes.values()] == ["calm"] * 6 + ["cross"]
    assert written.startswith(text.partition("<track")[0]) and ends[0] in written
    assert written.endswith(text[text.index(ends[1]) :])
    assert written.count('source="semi-auto"') == 1


def test_fill_goes_up_to_an_outside_mark_and_no_further(run, shots):
    out = run("fill", export([box(0, shots[0].box), box(3, shots[0].box, outside=1), box(7, shots[7].box)]))
    boxes = imported(out)
    assert {frame: node.get("outside") for frame, node in boxes.items()} == {0: "0", 1: "0", 2: "0", 3: "1", 7: "0"}
    assert drawn(boxes[2]).iou(shots[2].box) > 0.85


def test_refine_tightens_the_lines_and_leaves_the_keyframes(run, shots):
    keys = {0: shots[0].box, 7: loose(shots[7].box)}
    out = run("refine", export([box(i, keys.get(i, loose(shots[i].box)), int(i in keys)) for i in range(8)]))
    boxes = imported(out)
    assert all(box(frame, at) in out.read_text("utf-8") for frame, at in keys.items())
    assert drawn(boxes[6]).iou(shots[6].box) > loose(shots[6].box).iou(shots[6].box) + 0.05


@pytest.mark.parametrize("shown", [slice(None), slice(1, None, 2)], ids=["whole video", "exported images"])
def test_a_task_that_skips_frames_gets_boxes_only_on_its_own(run, shots, tmp_path, shown):
    task = "<size>4</size><start_frame>1</start_frame><stop_frame>7</stop_frame><frame_filter>step=2</frame_filter>"
    source = write_frames(tmp_path / "images", shots[:8][shown])
    boxes = imported(run("fill", export([box(1, shots[1].box), box(7, shots[7].box)], task=task), source))
    assert list(boxes) == [1, 3, 5, 7]
    assert drawn(boxes[5]).iou(shots[5].box) > 0.85


def test_a_zip_comes_back_whole_and_its_names_reach_no_file(cli, frames, shots, tmp_path):
    others = {"images/frame_000000.PNG": b"pixels", "../escaped.txt": b"text"}
    (folder := tmp_path / "exports").mkdir()
    with zipfile.ZipFile(folder / "in.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in {
            "annotations.xml": export([box(0, shots[0].box), box(3, shots[3].box)]),
            **others,
        }.items():
            archive.writestr(name, content)
    assert cli("fill", frames, "--boxes", folder / "in.zip", "--out", folder / "out.zip")[0] == 0
    assert "same extension" in cli("fill", frames, "--boxes", folder / "in.zip", "--out", folder / "out.xml")[1]
    with zipfile.ZipFile(folder / "out.zip") as archive:
        assert list(imported(archive.open("annotations.xml"))) == [0, 1, 2, 3]
        assert {name: archive.read(name) for name in archive.namelist()[1:]} == others
    assert sorted(path.name for path in tmp_path.rglob("*.*")) == ["in.zip", "out.zip"]


def test_a_zip_that_unpacks_past_the_limit_is_refused(frames, tmp_path, monkeypatch):
    monkeypatch.setattr(cvat, "MAX_ZIP_BYTES", 2**20)
    with zipfile.ZipFile(tmp_path / "in.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("annotations.xml", export(POINTS))
        archive.writestr("images/0.bmp", bytes(2**21))
    with pytest.raises(ValueError, match="over the limits"):
        read_annotations(tmp_path / "in.zip", Source(frames))


def test_an_entity_reaches_no_file(run, tmp_path):
    (secret := tmp_path / "secret.txt").write_text("hidden words")
    doctype = f'<!DOCTYPE annotations [<!ENTITY e SYSTEM "{secret.as_uri()}">]>\n<annotations>'
    said = run("fill", export([box(0, Box(1, 1, 9, 9), mood="&e;")]).replace("<annotations>", doctype))
    assert "DOCTYPE" in said and "hidden words" not in said


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (export(POINTS, size=(1920, 1080)), "1920 x 1080, but these are 854 x 480"),
        (export(POINTS)[:-9], "not XML"),
        ("<annotations><image/></annotations>", "CVAT for video 1.1"),
        (export([box(2, Box(1, 1, 9, 9)).replace("xtl", "x")]), "track 0, frame 2: it has no 'xtl'"),
        (export([box(2, Box(1, 1, 9, 9))] * 2), "two boxes"),
        (export([box(0, Box(1, 1, 9, 9)), box(8, Box(1, 1, 9, 9))]), "has 8 frames"),
        (export(POINTS).replace("<meta>", "<meta><project><tasks><task/><task/></tasks></project>"), "each task"),
    ],
)
def test_a_file_that_cannot_be_filled_names_the_cause(run, tmp_path, text, cause):
    assert cause in run("fill", text)
    assert not (tmp_path / "out.xml").exists()
