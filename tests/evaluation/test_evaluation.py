import json
import sys
import zipfile

import numpy as np
import pytest

from ar_sdk.evaluation import metrics, runs
from ar_sdk.models.registry import packaged
from tests.conftest import loose, otb, trackingnet, truth, write_boxes, write_frames, write_got10k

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
    assert status == 0 and figures["gain"]["success"]["mean"] > 10 and "Got worse: none" in printed
    assert figures["gain"]["success"]["interval"] is None and "Refining helps here: use --model fast" in printed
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


def test_a_users_tracker_is_resumed_only_on_request(evaluate, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    (tmp_path / "drifting_tracker.py").write_text(
        "from pathlib import Path\n"
        "class Drifting:\n"
        "    def initialize(self, frame, box): self.box = box\n"
        "    def track(self, frame): return self.box[0] + int(Path('drift').read_text()), *self.box[1:]\n"
    )

    def success(drift, *options):
        (tmp_path / "drift").write_text(str(drift))
        command = "--tracker", "drifting_tracker:Drifting", "--no-feedback", "--sequences", "Plain", *options
        return evaluate(*command)[2]["before"]["success"]

    near, far = success(0), success(90)
    assert far < near - 20 and success(0, "--resume") == far


def test_it_says_when_refining_does_not_help(evaluate, tmp_path):
    perfect = tmp_path / "data/Plain/groundtruth_rect.txt"
    status, printed, figures = evaluate("--results", perfect, "--sequences", "Plain")
    assert status == 0 and figures["before"]["average_overlap"] == pytest.approx(100)
    assert all("Refining does not help here" in text for text in (printed, (tmp_path / "out/report.html").read_text()))


def test_an_object_that_comes_late_is_followed_from_its_first_box(cli, tmp_path, shots):
    write_frames(tmp_path / "data/fish/color", shots[:5])
    lines = [",".join(map(str, box)) for box in truth(shots[:5])]
    (tmp_path / "data/fish/groundtruth_1.txt").write_text("\n".join(lines))
    (tmp_path / "data/fish/groundtruth_2.txt").write_text("\n".join(["0", "0", *lines[2:]]))
    assert cli("eval", tmp_path / "data", "--out", tmp_path / "out")[0] == 0
    rows = json.loads((tmp_path / "out/results.json").read_text())["sequences"]
    assert list(rows) == ["fish_1", "fish_2"] and all(row["after"]["average_overlap"] > 80 for row in rows.values())


def test_mot_truth_gives_hota(cli, tmp_path, shots):
    write_frames(tmp_path / "data/fish/img1", shots[:6])
    write_boxes(tmp_path / "data/fish/gt/gt.txt", [(i + 1, 1, *shot.box, 1, 1, 1) for i, shot in enumerate(shots[:6])])
    rows = [(i + 1, 5, *(loose(shot.box) if i else shot.box), 0.9, -1, -1, -1) for i, shot in enumerate(shots[:6])]
    write_boxes(tmp_path / "mine/data/fish.txt", rows)
    status, printed = cli("eval", tmp_path / "data", "--results", tmp_path / "mine", "--out", tmp_path / "out")
    figures = json.loads((tmp_path / "out/results.json").read_text())
    assert status == 0 and figures["after"]["hota"] > figures["before"]["hota"] + 10 and "HOTA rises" in printed
    assert "HOTA in each sequence" in (tmp_path / "out/report.html").read_text()
    assert "--results" in cli("eval", tmp_path / "data", "--out", tmp_path / "out")[1]


def test_compare_gives_each_model_and_trust_its_own_figures(evaluate, tmp_path):
    stored = "--results", tmp_path / "stored", "--sequences", "Plain"
    _, printed, figures = evaluate(*stored, "--compare", packaged("fast.safetensors"))
    rows = {label: row["average_overlap"] for label, row in figures["compared"].items()}
    assert len(rows) == 6 and all(label in printed for label in rows)
    assert rows["--model fast --trust auto"] == figures["after"]["average_overlap"]
    assert rows["--model fast --trust low"] != rows["--model fast --trust high"]
    for trust in ("low", "high"):
        alone = evaluate(*stored, "--trust", trust)[2]["after"]["average_overlap"]
        assert rows[f"--model fast --trust {trust}"] == alone
