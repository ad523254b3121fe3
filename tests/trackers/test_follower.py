import pickle

import numpy as np
import pytest

from ar_sdk import Box, Follower, MultiFollower, Refiner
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


def test_a_still_object_gets_a_still_box_at_any_exposure(shots):
    rng = np.random.default_rng(0)
    for gain in (1, 0.15):
        frames = [(gain * shots[9].pixels + rng.integers(0, 2, (480, 854, 1))).astype(np.uint8) for _ in range(4)]
        tracker = Follower()
        tracker.start(frames[0], shots[9].box)
        boxes = np.array([tracker.advance(frames[index % 4]).box for index in range(24)])
        assert np.ptp(boxes[12:], axis=0).max() < 1 and Box(*boxes[-1]).iou(shots[9].box) > 0.8


def test_each_of_many_gets_the_box_that_it_would_get_alone(shots):
    refiner = Refiner(runtime="onnx")
    one, many = Follower(refiner), MultiFollower(refiner, roam=True)
    one.start(shots[0].pixels, shots[0].box)
    many.start(shots[0].pixels, {"rock": (600, 50, 40, 40), "fish": shots[0].box})
    for shot in shots[1:5]:
        assert many.advance(shot.pixels)["fish"].box == pytest.approx(one.advance(shot.pixels).box, abs=0.05)


def test_it_says_which_are_lost_and_a_moments_doubt_is_not_loss(shots):
    follower, blank = MultiFollower(), np.zeros_like(shots[0].pixels)
    follower.renew(shots[0].pixels, {"fish": shots[0].box})
    assert not follower.advance(blank)["fish"].verdict.present and follower.lost == []
    for _ in range(5):
        follower.advance(blank)
    assert follower.lost == ["fish"]
    follower.renew(shots[7].pixels, {"fish": shots[7].box})
    assert follower.lost == [] and follower.advance(shots[8].pixels)["fish"].box.iou(shots[8].box) > 0.8


def test_a_jerk_of_the_camera_is_followed_at_once(shots):
    follower, jerk = MultiFollower(), round(0.6 * shots[0].box.w)
    follower.renew(shots[0].pixels, {1: shots[0].box})
    tracked = follower.advance(np.roll(shots[1].pixels, jerk, axis=1))[1]
    truth = shots[1].box._replace(x=shots[1].box.x + jerk)
    assert tracked.coarse.iou(truth) > 0.8 and tracked.box.iou(truth) > 0.8


def test_an_object_behind_another_keeps_its_course_when_the_picture_stops(shots):
    def travel(nearer):
        follower, pixels, box = MultiFollower(), shots[0].pixels, shots[0].box
        follower.renew(pixels, {"fish": box})
        for shift in range(5, 35, 5):
            follower.advance(np.roll(pixels, shift, axis=1))
        pixels, box = np.roll(pixels, 35, axis=1), box._replace(x=box.x + 35)
        follower.renew(pixels, {"fish": box, "other": box.scaled(2 if nearer else 0.5)})
        return [follower.advance(pixels)["fish"].box.centre[0] for _ in range(3)][-1] - box.centre[0]

    assert travel(nearer=True) > 10 > 5 > abs(travel(nearer=False))


@pytest.mark.parametrize("box", [(5, 5, 0.01, 0.01), (-1e6, 9, 2e6, 1), (-9e5, -9e5, 2e6, 2e6), (850, 470, 90, 90)])
def test_a_box_of_any_shape_can_be_followed(shots, box):
    follower = MultiFollower()
    follower.start(shots[0].pixels, {"started": box})
    follower.renew(shots[0].pixels, {"renewed": box})
    assert np.isfinite([each.box for shot in shots[1:3] for each in follower.advance(shot.pixels).values()]).all()


def test_a_renewed_box_may_reach_off_the_frame(shots):
    follower, boxes = MultiFollower(), [shot.box._replace(x=shot.box.x - 130) for shot in shots[:4]]
    follower.renew(shots[0].pixels[:, 130:], {1: boxes[0]})
    followed = [follower.advance(shot.pixels[:, 130:])[1].box for shot in shots[1:4]]
    assert followed[-1].x < -5 and followed[-1].iou(boxes[3]) > 0.75


def test_ids_that_have_ended_leave_nothing_behind(shots):
    follower, sizes = MultiFollower(), []
    for key in range(1000, 1020):
        follower.remove(*follower.ids)
        follower.renew(shots[0].pixels, {key: shots[0].box})
        sizes.append(len(pickle.dumps(follower)))
    assert follower.ids == [1019] and sizes[-1] == sizes[1]


def test_a_bad_box_names_its_object_and_changes_nothing(shots):
    follower = MultiFollower()
    with pytest.raises(ValueError, match="Object 'b'"):
        follower.renew(shots[0].pixels, {"a": shots[0].box, "b": (0, 0, 0, 0)})
    assert follower.ids == []
