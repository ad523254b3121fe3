import re

import numpy as np
import pytest

from ar_sdk import Box
from ar_sdk.io.masks import read_labels
from tests.conftest import loose, mean_iou, write_boxes, write_frames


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
        header, *rows = refine(["A title", "X;Y;W;H", *lines[:6], "0;0;0;0", "nan;nan;nan;nan"])
        assert header == ["X", "Y", "W", "H"]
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

    def test_keyframes_ignored_rows_and_boxes_off_the_frame_are_kept(self, refine, coarse, shots):
        flags = {3: "1,0", 5: "0,1"}
        lines = [f"{i + 1},{','.join(map(str, box))},{flags.get(i, '0,0')}" for i, box in enumerate(coarse)]
        lines[6] = "7,5000,20,30,40,0,0"
        _, *rows = refine(["frame,x,y,w,h,keyframe,ignored", *lines])
        assert [i for i, row in enumerate(rows) if ",".join(row) == lines[i]] == [0, 3, 5, 6]
        assert mean_iou(np.array([row[1:5] for row in rows[1:3]], float), shots[1:3]) > 0.85

    def test_mot_gives_the_same_boxes_counted_from_one(self, refine, coarse):
        plain = np.array(refine([",".join(map(str, box)) for box in coarse]), float)
        for first in (0, 1):
            lines = [f"{i + first},4,{box.x + 1},{box.y + 1},{box.w},{box.h},1" for i, box in enumerate(coarse)]
            rows = np.array(refine(lines), float)
            assert rows[0, 0] == first and rows[:, 2:6] - [1, 1, 0, 0] == pytest.approx(plain, abs=0.011)

    def test_numbers_that_fit_the_frame_only_as_corners(self, refine):
        assert "--format corners" in refine(["500,300,600,400"] * 8)
        assert len(refine(["500,300,600,400"] * 8, "--format", "corners")) == 8

    def test_a_run_that_could_refine_nothing_says_so(self, cli, tmp_path, frames):
        path = write_boxes(tmp_path / "far.txt", [(5000, 5000, 30, 30)] * 8)
        assert "No box could be refined" in cli("refine", frames, "--boxes", path, "--out", tmp_path / "out.txt")[1]

    def test_a_damaged_frame_leaves_every_objects_finished_rows(self, cli, tmp_path, shots, coarse):
        (write_frames(tmp_path / "frames", shots[:5]) / "00003.jpg").write_text("damaged")
        path = write_boxes(tmp_path / "in.txt", [(i + 1, each, *coarse[i]) for each in (1, 2) for i in range(5)])
        status, printed = cli("refine", tmp_path / "frames", "--boxes", path, "--out", tmp_path / "out.txt")
        assert status == 1 and "The 3 finished frames are in" in printed
        rows = np.loadtxt(tmp_path / "out.txt", delimiter=",")
        assert rows[:, :2].tolist() == [[frame, each] for each in (1, 2) for frame in (1, 2, 3)]
