import numpy as np
import pytest

from ar_sdk.datasets.sequences import find_sequences
from tests.conftest import (
    lasot,
    otb,
    trackingnet,
    truth,
    write_boxes,
    write_frames,
    write_got10k,
    write_video,
    youtube_vos,
)


def vot(root, shots):
    write_frames(root / "fish/color", shots)
    write_boxes(root / "fish/groundtruth.txt", [np.take(box.corners, [0, 1, 2, 1, 2, 3, 0, 3]) for box in truth(shots)])


def vot_masks(root, shots):
    write_frames(root / "fish/color", shots)
    (root / "fish/groundtruth.txt").write_text(
        "\n".join("m{:g},{:g},{:g},{:g},0,{:g}".format(*box, box.w * box.h) for box in truth(shots))
    )


def uav123(root, shots):
    write_frames(root / "data_seq/UAV123/bike1", shots)
    write_boxes(root / "anno/UAV123/bike1.txt", truth(shots))


def own_video(root, shots):
    write_video(root / "holiday.mp4", shots)
    write_boxes(root / "boxes.txt", truth(shots))


@pytest.mark.parametrize(
    "write", [otb, lasot, write_got10k, vot, vot_masks, trackingnet, uav123, youtube_vos, own_video]
)
def test_each_layout(tmp_path, shots, write):
    write(tmp_path, shots[:3])
    (sequence,) = find_sequences(tmp_path)
    assert sequence.boxes() == pytest.approx(np.array(truth(shots[:3]))) and len(list(sequence.source())) == 3


def test_a_wrong_layout_gets_the_missing_path_and_the_tree(cli, tmp_path):
    status, printed = cli("eval", tmp_path, "--out", tmp_path / "out")
    assert status == 1 and f"{tmp_path / 'groundtruth.txt'} is missing" in printed and "data_seq/UAV123" in printed


@pytest.mark.parametrize("gap", ["90,99,30,-4", "1,1,-1,-1", "0", "m0,0,0,0,0", "m5,5,2,2,4", "nan,nan,nan,nan"])
@pytest.mark.parametrize("box", ["20,30,30,24", "m20,30,30,24,0,720"])
def test_truth_without_a_box_is_left_out(tmp_path, shots, box, gap):
    write_frames(tmp_path / "color", shots[:1])
    (tmp_path / "groundtruth.txt").write_text(f"{box}\n{gap}\n{box}\n")
    boxes = find_sequences(tmp_path)[0].boxes()
    assert np.isnan(boxes[1]).all() and boxes[::2].tolist() == [[20, 30, 30, 24]] * 2
