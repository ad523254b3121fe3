import json

import cv2
import numpy as np
import pytest

from ar_sdk.evaluation import masks
from ar_sdk.io.masks import write_mask


@pytest.mark.parametrize("tracks", [1, 4])
def test_j_and_f_equal_trackevals(tmp_path, cli, tracks):
    import trackeval

    rng, folders = np.random.default_rng(tracks), (tmp_path / "Annotations/a", tmp_path / "ours/a")
    for folder, count in zip(folders, (2, tracks), strict=True):
        folder.mkdir(parents=True)
        for index in range(6):
            labels = np.zeros((90, 120), np.uint8)
            for label in range(1, count + 1):
                if index == 0 or rng.random() < 0.8:
                    cv2.circle(
                        labels, (28 * label + rng.integers(5), 75 + rng.integers(5)), rng.integers(14, 18), label, -1
                    )
            labels[60:66] = 255 if folder == folders[0] else labels[60:66]
            write_mask(folder / f"{index:05d}.png", labels)
    assert cli("eval", tmp_path, "--segment", "--results", tmp_path / "ours", "--out", tmp_path / "out")[0] == 0
    ours = json.loads((tmp_path / "out/segmentation.json").read_text())["mean"]
    settings = {"GT_FOLDER": str(folders[0].parent), "TRACKERS_FOLDER": str(tmp_path), "TRACKERS_TO_EVAL": ["ours"]}
    dataset = trackeval.datasets.DAVIS(settings | {"TRACKER_SUB_FOLDER": "", "MAX_DETECTIONS": masks.MAX_TRACKS})
    metric = trackeval.metrics.JAndF()
    metric.optim_type = "J&F"
    theirs = metric.eval_sequence(dataset.get_preprocessed_seq_data(dataset.get_raw_seq_data("ours", "a"), "general"))
    assert (ours["j"], ours["f"]) == pytest.approx((100 * theirs["J-Mean"], 100 * theirs["F-Mean"]))
