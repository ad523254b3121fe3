import json

import numpy as np
from PIL import Image

from ar_sdk.bench.footage import Footage


def test_bench_gives_each_row_a_baseline(cli, tmp_path):
    groups = "core", "crowd", "frames", "busy"
    assert cli("bench", "--seconds", "0", "--json", tmp_path / "times.json", "--threads", 1, "--only", *groups)[0] == 0
    rows = json.loads((tmp_path / "times.json").read_text())
    assert len(rows) == 8 and all(row["speed"] == row["baseline_mean"] / row["mean"] > 0 for row in rows)


def test_real_footage_gives_clips_of_one_object_and_a_crowd(tmp_path):
    truths = {
        "one/groundtruth.txt": "9,9,20,20\n" * 3 + "0,0,0,0\n",
        "many/gt/gt.txt": "1,4,9,9,20,20,1,1,1\n2,4,9,9,20,20,1,1,1\n2,7,30,9,20,20,1,1,1\n3,8,9,9,20,20,0,1,1\n",
    }
    for folder, (truth, text) in zip(("one/img", "many/img1"), truths.items(), strict=True):
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / truth).parent.mkdir(exist_ok=True)
        (tmp_path / truth).write_text(text)
        for number in range(4):
            Image.fromarray(np.full((48, 64, 3), number, np.uint8)).save(tmp_path / folder / f"{number}.png")
    footage = Footage([tmp_path])
    ((frames, boxes),) = footage.clips
    assert len(frames) == 3 and boxes[0] == (9, 9, 20, 20) and 0.7 < boxes[2].iou(boxes[0]) < 1
    assert [list(each) for each in footage.crowd.boxes] == [[4], [4, 7], [], []]
    assert [frame[0, 0, 0] for frame in footage.crowd.longest_seen().frames] == [0, 1]
