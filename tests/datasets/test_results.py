import numpy as np
import pytest

from ar_sdk.datasets.results import Results, read_results
from ar_sdk.datasets.sequences import find_sequences
from tests.conftest import write_boxes

TRUTH = np.array([[200 + 3 * frame, 150, 40, 60] for frame in range(20)], float)


def sequence(root, name, *truths):
    (root / "data" / name / "img").mkdir(parents=True)
    for truth in truths or ["groundtruth_rect.txt"]:
        write_boxes(root / "data" / name / truth, TRUTH)
    return find_sequences(root / "data")[-1]


@pytest.mark.parametrize(
    ("name", "truths", "stored"),
    [
        ("BlurCar1", [], "blurCar1.txt"),
        ("Human4", ["groundtruth_rect.2.txt"], "human4_2.txt"),
        ("Human4", ["groundtruth_rect.2.txt"], "Human4-2.txt"),
        ("Human4", ["groundtruth_rect.2.txt"], "Human4.txt"),
        ("Jogging", ["groundtruth_rect.1.txt", "groundtruth_rect.2.txt"], "jogging_2.txt"),
        ("ants1", ["groundtruth.txt"], "baseline/ants1/ants1_001.bin"),
        ("ants1", ["groundtruth_1.txt", "groundtruth_2.txt"], "baseline/ants1/ants1_2_001.txt"),
    ],
)
def test_each_toolkits_names_are_found(tmp_path, name, truths, stored):
    for each in (stored, "jogging_1.txt", f"{name}_time.txt", f"baseline/{name}/{name}_002.txt", "Human42.txt"):
        write_boxes(tmp_path / "results" / each, TRUTH)
    assert Results(tmp_path / "results").find(sequence(tmp_path, name, *truths)) == tmp_path / "results" / stored


def test_two_trackers_results_are_not_mixed(tmp_path):
    for tracker in "ab":
        write_boxes(tmp_path / f"results/{tracker}/Fish.txt", TRUTH)
    with pytest.raises(ValueError, match="both its results"):
        Results(tmp_path / "results").find(sequence(tmp_path, "Fish"))


@pytest.mark.parametrize(
    ("name", "stored", "start", "missing", "words"),
    [
        ("Fish", TRUTH, 0, [], None),
        ("Fish", TRUTH[3:], 3, [0, 1, 2], "from frame 4"),
        ("Tiger1", np.vstack([[1, 1, 9, 9], TRUTH[6:]]), 5, [0, 1, 2, 3, 4], "from frame 6"),
        ("Fish", TRUTH[:-1], 0, [19], "count as misses"),
        ("Fish", np.vstack([TRUTH, TRUTH[:1]]), 0, [], "left out"),
    ],
)
def test_results_are_lined_up_with_the_truth(tmp_path, name, stored, start, missing, words):
    boxes, first, note = read_results(write_boxes(tmp_path / "a.txt", stored), sequence(tmp_path, name), TRUTH)
    assert first == start and np.flatnonzero(np.isnan(boxes[:, 0])).tolist() == missing
    assert np.array_equal(boxes[start + 1 : 19], TRUTH[start + 1 : 19]) and (words in note if words else note is None)


@pytest.mark.parametrize(
    ("stored", "words"),
    [(TRUTH[:15], "15 boxes for 20"), (np.vstack([TRUTH] * 2), "40 boxes"), ([[230, 150, 270, 210]] * 20, "corners")],
)
def test_results_that_do_not_fit_are_refused(tmp_path, stored, words):
    with pytest.raises(ValueError, match=words):
        read_results(write_boxes(tmp_path / "a.txt", stored), sequence(tmp_path, "Fish"), TRUTH)
