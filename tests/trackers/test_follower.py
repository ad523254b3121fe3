import numpy as np

from ar_sdk import Follower
from tests.conftest import mean_iou


def test_the_default_tracker_finds_a_lost_object_again(shots):
    tracker = Follower()
    tracker.start(shots[0].pixels, shots[0].box)
    assert mean_iou([tracker.advance(shot.pixels).box for shot in shots[::3]], shots[::3]) > 0.85
    for _ in range(5):
        assert not tracker.advance(np.zeros_like(shots[0].pixels)).verdict.present
    moved = np.roll(shots[21].pixels, 400, axis=1)
    boxes = [tracker.advance(moved).box for _ in range(20)]
    assert boxes[-1].iou(shots[21].box._replace(x=shots[21].box.x + 400)) > 0.8
