import cv2
import numpy as np
import pytest

from ar_sdk import Box, Result
from ar_sdk.formats.reading import read_annotations


@pytest.mark.parametrize("name", ["a_001.txt", "a_001.bin"])
def test_regions_go_both_ways_with_vot_toolkit(tmp_path, name):
    from vot.region import Mask, Polygon, Rectangle, Special
    from vot.region.io import read_trajectory, write_trajectory

    path, disc = tmp_path / name, cv2.circle(np.zeros((60, 80), np.uint8), (30, 20), 9, 1, -1)
    diamond = Polygon([(25, 20), (40, 40), (25, 60), (10, 40)])
    write_trajectory(str(path), [Special(1), Rectangle(1.5, 2, 30, 40), diamond, Mask(disc, (5, 6)), Special(2)])
    file = read_annotations(path)
    assert [row.box for row in file] == [None, (1.5, 2, 30, 40), (10, 20, 30, 40), (26, 17, 19, 19), None]
    assert file.dump() == path.read_bytes()

    box = Box(21, 11, 19, 19)
    for index in (1, 2, 3):
        file.change(index, box, result=Result(box, 1.0, disc > 0, "corner", True))
    path.write_bytes(file.dump())
    regions = read_trajectory(str(path))
    assert [type(region) for region in regions] == [Special, Rectangle, Polygon, Mask, Special]
    assert regions[1].width == 19 and np.mean(regions[2].points(), 0) == pytest.approx(box.centre, abs=0.1)
    assert regions[3].offset == (21, 11) and np.array_equal(regions[3].mask, disc[11:30, 21:40])


def test_a_cut_binary_file_is_refused(tmp_path):
    (tmp_path / "a.bin").write_bytes(b"\1\0\2\0\0\0\1\0\0")
    with pytest.raises(ValueError, match=r"a\.bin is not a whole file"):
        read_annotations(tmp_path / "a.bin")
