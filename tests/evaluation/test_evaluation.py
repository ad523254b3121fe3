import json
import zipfile

import cv2
import numpy as np
import pytest

from ar_sdk.evaluation import masks, metrics, runs
from ar_sdk.io.masks import write_mask
from tests.conftest import loose, otb, trackingnet, truth, write_boxes, write_got10k


@pytest.mark.parametrize("seed", range(5))
def test_box_figures_equal_got10ks(seed):
    from got10k.experiments import ExperimentOTB

    rng = np.random.default_rng(seed)
    true = rng.uniform(20, 200, (300, 4))
    boxes = np.abs(true + rng.normal(0, 12, true.shape))
    theirs = ExperimentOTB.__new__(ExperimentOTB)  # its constructor downloads the data set
    theirs.nbins_iou, theirs.nbins_ce = 21, 51
    overlaps, errors = theirs._calc_metrics(boxes, true)
    success, precision = theirs._calc_curves(overlaps, errors)
    ours = metrics.score(boxes, true)
    assert (ours.success, ours.precision, ours.average_overlap) == pytest.approx(
        100 * np.array([success.mean(), precision[20], overlaps[1:].mean()])
    )
    assert metrics.score(true + np.outer(true[:, 2], [0.255, 0, 0, 0]), true).normalised_precision == pytest.approx(
        2500 / 51
    )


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


NAMES = "Plain", "<img src=x onerror=alert(1)>"


@pytest.fixture
def evaluate(cli, tmp_path, shots):
    for name, some in zip(NAMES, (shots[:6], shots[12:18]), strict=True):
        otb(tmp_path / "data", some, name)
        write_boxes(tmp_path / f"stored/{name}.txt", [loose(box) for box in truth(some)])

    def run(*options):
        status, printed = cli("eval", tmp_path / "data", "--out", tmp_path / "out", *options)
        return status, printed, json.loads((tmp_path / "out/results.json").read_text())

    return run


def test_stored_results_and_the_page(evaluate, tmp_path):
    status, printed, figures = evaluate("--results", tmp_path / "stored")
    low, high = figures["gain"]["success"]["interval"]
    assert status == 0 and 15 < low <= figures["gain"]["success"]["mean"] <= high and "Got worse: none" in printed
    page = (tmp_path / "out/report.html").read_text()
    assert "&lt;img src=x" in page and NAMES[1] not in page and "http:" not in page and page.count("<figure>") == 4


def test_a_run_resumes_but_never_from_other_settings_or_inputs(evaluate, tmp_path, monkeypatch):
    first = evaluate("--tracker", "csrt")[2]
    assert first["gain"]["success"]["mean"] > 0
    monkeypatch.setattr(runs, "_track", lambda *_: 1 / 0)
    assert evaluate("--tracker", "csrt")[2] == first
    assert "No sequence could be run" in evaluate("--tracker", "csrt", "--no-feedback")[1]
    (tmp_path / "data/Plain/img/00003.jpg").write_text("damaged")
    status, _, figures = evaluate("--tracker", "csrt")
    assert status == 1 and list(figures["failed"]) == ["Plain"] and list(figures["sequences"]) == [NAMES[1]]


@pytest.mark.parametrize("backend", ["loky", "dask", "ray"])
def test_workers_give_the_same_figures(evaluate, backend):
    if backend == "ray":
        pytest.importorskip("ray")
    assert evaluate("--jobs", 2, "--backend", backend)[2]["sequences"] == evaluate("--threads", 2)[2]["sequences"]


def test_submissions_for_withheld_truth(cli, tmp_path, shots):
    write_got10k(tmp_path / "data", shots[:4], "test", labelled=1)
    trackingnet(tmp_path / "data/TrackingNet", shots[:4], labelled=1)
    assert cli("eval", tmp_path / "data", "--out", tmp_path)[0] == 0
    for server, name in (("got10k", "GOT-10k_Test_000001/GOT-10k_Test_000001_001.txt"), ("trackingnet", "fish_0.txt")):
        with zipfile.ZipFile(tmp_path / f"{server}-submission.zip") as archive:
            boxes = np.loadtxt(archive.open(name), delimiter=",")
        assert metrics.score(boxes, np.array(truth(shots[:4]))).average_overlap > 85
