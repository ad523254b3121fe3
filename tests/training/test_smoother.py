import numpy as np
from safetensors.numpy import load_file

from ar_sdk import Refiner
from ar_sdk.core.frames import as_frame
from ar_sdk.keyframes.gaps import cross, find_gaps
from ar_sdk.keyframes.smoothing import Smoother, _solve, smooth
from ar_sdk.training import smoother
from tests.conftest import mean_iou, otb


def test_the_filter_finds_the_least_squares_path():
    rng = np.random.default_rng(0)
    weights, places, stiffness, moves = rng.random(6), rng.normal(size=6), rng.random(7), rng.normal(size=7)
    for closed in (1, 0):
        steps, held = np.eye(7, 6) - np.eye(7, 6, -1), stiffness * np.r_[np.ones(6), closed]
        exact = np.linalg.solve(np.diag(weights) + steps.T * held @ steps, weights * places + steps.T @ (held * moves))
        assert np.allclose(_solve(weights, weights * places, list(stiffness), list(moves), closed), exact)


def test_fitting_gives_a_smoother_that_fills_well_and_knows_it(tmp_path, shots):
    otb(tmp_path / "data", shots)
    smoother.main([str(tmp_path / "data"), "--scenes", "3", "--steps", "40", "--out", str(out := tmp_path / "fitted")])
    frames, keyframes = (as_frame(shot.pixels) for shot in shots), {i: shots[i].box for i in (1, 22)}
    crossing = cross(Refiner().engine, frames, find_gaps(1, keyframes))
    path = smooth(next(crossing), Smoother(**load_file(out)))
    assert mean_iou(path.boxes, shots[2:22]) > 0.92
    assert abs(np.mean(path.scores) - mean_iou(path.boxes, shots[2:22])) < 0.08
