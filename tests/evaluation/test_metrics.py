import numpy as np
import pytest
from scipy import stats

from ar_sdk.evaluation import hota, metrics
from ar_sdk.formats.reading import read_annotations
from tests.conftest import write_boxes


def noisy(seed):
    """Whole pixels, as most toolkits store them, so that errors fall exactly on the thresholds."""
    rng = np.random.default_rng(seed)
    true = rng.integers(20, 200, (300, 4)).astype(float)
    return np.abs(true + rng.normal(0, 12, true.shape)).round().clip(1), true


@pytest.mark.parametrize("seed", range(5))
def test_success_precision_and_overlap_equal_got10ks(seed):
    from got10k.experiments import ExperimentOTB

    boxes, true = noisy(seed)
    theirs = ExperimentOTB.__new__(ExperimentOTB)  # its constructor downloads the data set
    theirs.nbins_iou, theirs.nbins_ce = 21, 51
    overlaps, errors = theirs._calc_metrics(boxes, true)
    success, precision = theirs._calc_curves(overlaps, errors)
    ours = metrics.score(boxes, true)
    assert (ours.success, ours.precision, ours.average_overlap) == pytest.approx(
        100 * np.array([success.mean(), precision[20], overlaps[1:].mean()])
    )


def test_normalised_precision_is_read_at_a_fifth_of_the_true_sides():
    true = np.tile([40.0, 40, 100, 50], (4, 1))
    moves = [[19, 0, 0, 0], [0, 9, 0, 0], [0, 11, 0, 0], [15, 7.5, 0, 0]]
    assert metrics.score(true + moves, true).normalised_precision == 50


def test_the_interval_is_students_and_needs_enough_sequences():
    gains = np.random.default_rng(0).normal(3, 5, metrics.MIN_SEQUENCES)
    without_each = (gains.sum() - gains) / (len(gains) - 1)
    assert metrics.interval(gains.mean(), without_each) == pytest.approx(
        stats.ttest_1samp(gains, 0).confidence_interval()
    )
    assert metrics.interval(gains.mean(), without_each[1:]) is None


def crowd(rng):
    """Truth with distractors and ignored rows, and tracks with noise, gaps and changes of id."""
    truth, tracks = [], []
    for person, category in enumerate([1, 1, 1, 1, 1, 7, 6, 3], 1):
        box = np.array([*rng.uniform(1, 150, 2), 40, 90])
        for frame in range(rng.integers(1, 5), rng.integers(15, 21)):
            box[:2] += rng.normal(0, 4, 2)
            truth.append((frame, person, *box.round(), category == 1 and rng.random() < 0.9, category, 1))
            if rng.random() < 0.85:
                tracks.append((frame, person + 10 * (frame > 2 * person), *box + rng.normal(0, 5, 4), 0.8, -1, -1, -1))
    return truth, tracks


@pytest.mark.parametrize("benchmark", ["MOT17", "MOT20"])
def test_hota_equals_trackevals(tmp_path, benchmark):
    import trackeval

    rng, names, ours = np.random.default_rng(0), [f"{benchmark}-0{i}" for i in range(3)], []
    for name in names:
        paths = map(write_boxes, (tmp_path / name / "gt/gt.txt", tmp_path / f"mine/data/{name}.txt"), crowd(rng))
        truth, tracks = map(read_annotations, paths)
        ours.append(hota.tally(name, truth, tracks, tracks.table["box"]))
    folders = {"GT_FOLDER": str(tmp_path), "TRACKERS_FOLDER": str(tmp_path), "TRACKERS_TO_EVAL": ["mine"]}
    dataset = trackeval.datasets.MotChallenge2DBox(
        folders | {"BENCHMARK": benchmark, "SKIP_SPLIT_FOL": True, "SEQ_INFO": dict.fromkeys(names, 20)}
    )
    metric = trackeval.metrics.HOTA()
    data = (dataset.get_preprocessed_seq_data(dataset.get_raw_seq_data("mine", name), "pedestrian") for name in names)
    theirs = dict(zip(names, map(metric.eval_sequence, data), strict=True))
    for tally, result in zip([*ours, sum(ours)], [*theirs.values(), metric.combine_sequences(theirs)], strict=True):
        expected = [100 * result[title].mean() for title in hota.HOTA.titles.values()]
        assert list(hota.HOTA.figures(tally).values()) == pytest.approx(expected)
