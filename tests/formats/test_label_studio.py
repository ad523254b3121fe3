import json

import pytest

from ar_sdk import Box
from tests.conftest import loose, write_video

SIZE = (854, 480) * 2
SIDES = ("x", "y", "width", "height")


def entry(frame, box, rate=30, **more):
    sides = {side: 100 * value / size for side, value, size in zip(SIDES, box, SIZE, strict=True)}
    return {"frame": frame, "enabled": True, "rotation": 0, "time": frame / rate} | sides | more


def region(*sequence, count=24, origin="manual"):
    value = {"framesCount": count, "duration": 0.8, "labels": ["Fish"], "sequence": list(sequence)}
    return {"id": "a1", "type": "videorectangle", "origin": origin, "from_name": "box", "value": value}


def task(*results, name="3f2a9c1e-my_fish.mp4", under="annotations"):
    return {"id": 7, "data": {"video": f"/data/upload/1/{name}"}, under: [{"result": list(results)}]}


def boxes(value):
    sequence = value["sequence"]
    return {e["frame"]: Box(*(e[side] * size / 100 for side, size in zip(SIDES, SIZE, strict=True))) for e in sequence}


@pytest.fixture(scope="module")
def video(tmp_path_factory, shots):
    return write_video(tmp_path_factory.mktemp("video") / "my fish.mp4", shots)


@pytest.fixture
def run(cli, video, tmp_path):
    def run(command, document):
        (tmp_path / "in.json").write_text(json.dumps(document), "utf-8-sig")
        status, said = cli(command, video, "--boxes", tmp_path / "in.json", "--out", tmp_path / "out.json")
        return json.loads((tmp_path / "out.json").read_bytes()) if status == 0 else said

    return run


def test_fill_adds_marked_entries_to_this_videos_task_and_changes_nothing_else(run, shots):
    left, top, w, h = shots[4].box
    dragged_up = entry(5, Box(left, top + h, w, -h), enabled=False)
    fish = region(entry(1, shots[0].box), dragged_up, entry(9, shots[8].box))
    turned = region(entry(1, shots[0].box, rotation=20), entry(5, shots[4].box))
    document = [task(fish, name="other.mp4"), task(fish, turned, {"type": "choices", "value": {"choices": ["海"]}})]
    filled = run("fill", document)
    result = filled[1]["annotations"][0]["result"][0]
    found, sequence = boxes(result["value"]), result["value"]["sequence"]
    assert list(found) == [1, 2, 3, 4, 5, 9]
    assert min(found[frame].iou(shots[frame - 1].box) for frame in (2, 3, 4)) > 0.85
    assert all(each["auto"] and each["enabled"] and each["time"] == each["frame"] / 30 for each in sequence[1:4])
    assert result["origin"] == "prediction-changed"
    del sequence[1:4]
    result["origin"] = "manual"
    assert filled == document


def test_a_project_at_another_rate_is_matched_by_time(run, shots):
    fish = region(entry(1, shots[0].box, rate=10), entry(8, shots[21].box, rate=10), count=8)
    found = boxes(run("fill", [task(fish)])[0]["annotations"][0]["result"][0]["value"])
    assert list(found) == list(range(1, 9))
    assert min(box.iou(shots[3 * (frame - 1)].box) for frame, box in found.items()) > 0.85


def test_the_minimal_export_is_filled(run, shots):
    value = region(entry(1, shots[0].box), entry(4, shots[3].box))["value"]
    assert list(boxes(run("fill", [{"video": "a.mp4", "box": [value]}])[0]["box"][0])) == [1, 2, 3, 4]


def test_refine_tightens_a_models_boxes_and_never_a_persons(run, shots):
    rough = [entry(1, shots[0].box), *(entry(i + 1, loose(shots[i].box)) for i in range(1, 8))]
    aside = [each | {"x": each["x"] + 50} for each in rough]
    document = [task(region(*rough, origin="prediction"), region(*aside), under="predictions")]
    model, person = run("refine", document)[0]["predictions"][0]["result"]
    assert person == document[0]["predictions"][0]["result"][1]
    assert boxes(model["value"])[8].iou(shots[7].box) > loose(shots[7].box).iou(shots[7].box) + 0.05


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        ([1, {"a": []}], "neither COCO nor a Label Studio export"),
        ([task(region(entry(1, (1, 1, 9, 9))), name=name) for name in "ab"], "0 of its 2 tasks"),
        ([task(region(entry(1, (1, 1, 9, 9)), count=300))], "a video of 10.0 s"),
        ([task(region(entry(0, (1, 1, 9, 9))))], "frames count from 1"),
        ([task(region({"frame": 3}))], "region 1, frame 3: it has no 'x'"),
    ],
)
def test_a_file_that_cannot_be_filled_names_the_cause(run, document, cause):
    assert cause in run("fill", document)
