import re

import numpy as np
import pytest

from ar_sdk import Box
from ar_sdk.io.masks import read_labels
from tests.conftest import loose, mean_iou, write_boxes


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
