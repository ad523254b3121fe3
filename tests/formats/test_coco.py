import json

import pytest
import supervision

from ar_sdk import Box
from tests.conftest import loose


def dataset(rows, listed=range(8), folder=""):
    """Each row is a frame, a box and the annotation's other fields."""
    return {
        "info": {"year": 2024},
        "categories": [{"id": 3, "name": "fish"}],
        "images": [{"id": 50 - i, "file_name": f"{folder}{i:05d}.jpg", "width": 854, "height": 480} for i in listed],
        "annotations": [
            {"id": number, "image_id": 50 - frame, "category_id": 3, "bbox": list(box), "area": 1, "iscrowd": 0} | more
            for number, (frame, box, more) in enumerate(rows, 1)
        ],
    }


@pytest.fixture
def run(cli, frames, tmp_path):
    def run(command, document):
        (tmp_path / "in.json").write_text(json.dumps(document))
        status, said = cli(command, frames, "--boxes", tmp_path / "in.json", "--out", tmp_path / "out.json")
        return json.loads((tmp_path / "out.json").read_bytes()) if status == 0 else said

    return run


@pytest.mark.filterwarnings("ignore:Loading COCO polygon")
@pytest.mark.parametrize("track", [{"track_id": 4}, {"attributes": {"track_id": "fish"}}, {}])
def test_supervision_reads_a_box_in_every_frame(run, frames, shots, tmp_path, track):
    fields = track | {"segmentation": [[1, 1, 5, 1, 5, 5]], "mood": "calm"}
    document = dataset([(frame, shots[frame].box, fields) for frame in (0, 7)], listed=(0, 7))
    filled = run("fill", document)
    assert filled | {"images": filled["images"][:2], "annotations": filled["annotations"][:2]} == document
    assert len({each["id"] for each in filled["annotations"]}) == 8
    for each in filled["annotations"][2:]:
        assert (track | {"mood": "calm", "segmentation": []}).items() <= each.items() and 0.5 < each["score"] < 1
    read = supervision.DetectionDataset.from_coco(str(frames), str(tmp_path / "out.json")).annotations
    for path, shot in zip(sorted(read), shots[:8], strict=True):
        assert Box.from_corners(*read[path].xyxy[0]).iou(shot.box) > 0.85


def test_cvats_lines_are_replaced_and_its_missing_frames_stay_empty(run, shots):
    def row(frame, keyframe):
        box = shots[frame].box if keyframe else loose(shots[frame].box)
        return frame, box, {"attributes": {"track_id": 0, "keyframe": keyframe, "occluded": False}}

    document = dataset([row(0, True), row(1, False), row(2, False), row(3, True), row(7, True)])
    filled = run("fill", document)["annotations"]
    assert [filled[0], *filled[3:]] == [document["annotations"][index] for index in (0, 3, 4)]
    assert Box(*filled[2]["bbox"]).iou(shots[2].box) > 0.85 and filled[2]["attributes"]["keyframe"] is True


def test_refine_leaves_crowds_and_other_videos_alone(run, frames, shots):
    rows = [(i, loose(shots[i].box) if i else shots[0].box, {"track_id": 1}) for i in range(8)]
    document = dataset(
        [*rows, (3, loose(shots[3].box), {"iscrowd": 1}), (50, (1, 1, 9, 9), {})], folder=f"{frames.name}/"
    )
    document["images"].append({"id": 0, "file_name": "elsewhere/00001.jpg", "width": 9, "height": 9})
    refined = run("refine", document)["annotations"]
    assert refined[8:] == document["annotations"][8:]
    assert Box(*refined[7]["bbox"]).iou(shots[7].box) > loose(shots[7].box).iou(shots[7].box) + 0.05


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        (dataset([], listed=[9]), "its image 00009.jpg is not in"),
        (dataset([(0, (1, 2, 3), {})]), "annotation 1: its bbox is not four numbers"),
        (dataset([(0, (1, 2, 3, 4), {"track_id": 2})] * 2), "track 2 is in its image twice"),
        ({"images": [{"id": 1}]}, "it has no 'file_name'"),
    ],
)
def test_a_file_that_cannot_be_filled_names_the_cause(run, document, cause):
    assert cause in run("fill", document)
