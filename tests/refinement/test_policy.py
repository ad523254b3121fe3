"""Each of the guard's rules, against an engine that answers from a script and a mixer that always says the same."""

import numpy as np
import pytest

from ar_sdk import Box
from ar_sdk.core.frames import as_frame
from ar_sdk.engines.base import Engine, Prediction
from ar_sdk.refinement.batching import run_batched
from ar_sdk.refinement.policy import Policy

START = Box(100.0, 100.0, 64.0, 64.0)
NEAR = Box(104.0, 102.0, 60.0, 66.0)


def moved(box, x, y=0):
    return box._replace(x=box.x + x, y=box.y + y)


def answer(box, score=0.9, presence=1.0):
    return Prediction(box, score, presence, "corner", box.scaled(2), None, (1.0,) * 4)


class Scripted(Engine):
    def __init__(self):
        self.script, self.asked = [], []

    def template(self, frame, box):
        return (box,)

    def pair(self, trusted, other):
        return trusted + other

    def predict(self, frame, queries):
        self.asked += [query.box for query in queries]
        return [self.script.pop(0) for _ in queries]

    def mask_logits(self, prediction):
        raise NotImplementedError


class Fixed:
    def __init__(self, share, score):
        self.share, self.score = share, score

    def step(self, cues, memory):
        return np.full(4, self.share), np.full(4, self.score), memory + 1


class Guard:
    """One object. Each call shows a new picture, unless it is given one."""

    def __init__(self, share=1.0, score=0.5, start=START, trust="low"):
        self.engine, self.rng = Scripted(), np.random.default_rng(0)
        self.policy = Policy(self.engine, Fixed(share, score), trust)
        self.state = self.policy.begin(as_frame(self.picture()), start)

    def picture(self):
        self.pixels = self.rng.integers(0, 250, (30, 40, 3), np.uint8).repeat(10, 0).repeat(10, 1)
        return self.pixels

    def __call__(self, coarse, *script, pixels=None, neighbours=()):
        self.engine.script, self.engine.asked = list(script), []
        frame = as_frame(self.picture() if pixels is None else pixels)
        (result,) = run_batched(self.engine, frame, [self.policy.guarded(self.state, frame, coarse, list(neighbours))])
        assert not self.engine.script
        return result


@pytest.mark.parametrize("share", [0, 0.25, 1])
def test_each_side_moves_by_the_mixers_share(share):
    result = Guard(share, 0.7)(START, answer(NEAR))
    assert result.box == pytest.approx(START.towards(NEAR, share)) and result.present
    assert (result.coarse_score, result.branch) == (pytest.approx(0.7), "corner" if share else "coarse")


def test_a_blank_window_is_not_searched_and_ends_the_prior():
    guard = Guard()
    guard(START, answer(NEAR))
    assert guard(START, pixels=np.full((300, 400, 3), 90, np.uint8))[:3] == (START, 0, False)
    guard(START, answer(NEAR))
    assert guard.engine.asked == [START]


def test_the_search_starts_from_the_last_correction_moved_with_the_tracker():
    guard = Guard()
    guard(START, answer(moved(START, 10)))
    guard(moved(START, 0, 20), answer(moved(START, 10, 20)))
    assert guard.engine.asked[0] == pytest.approx(moved(START, 0.9 * 10, 0.9 * 0.7 * 20 + 0.1 * 20), abs=0.5)


def test_the_prior_grows_less_than_the_tracker():
    guard = Guard()
    guard(START.scaled(1.5), answer(START))
    assert guard.engine.asked[0].w == pytest.approx(0.9 * 64 * 1.5**0.3 + 0.1 * 96, abs=1)


def test_a_tracker_that_took_our_answer_is_not_corrected_twice():
    guard = Guard()
    fed = guard(START, answer(moved(START, 12))).box
    guard(fed, answer(fed))
    assert guard.engine.asked == [fed]


def test_the_search_starts_at_a_good_trackers_own_box():
    guard = Guard(score=0.97)
    guard(START, answer(moved(START, 10)))
    guard(START, answer(START))
    assert guard.engine.asked == [START]


def test_a_jump_or_a_poor_score_ends_the_prior():
    guard, far = Guard(), moved(START, 80)
    guard(START, answer(NEAR))
    guard(far, answer(moved(far, 5), score=0.4))
    assert guard.engine.asked == [far]
    guard(far, answer(far))
    assert guard.engine.asked == [far]


@pytest.mark.parametrize(("score", "wins"), [(0.8, True), (0.5, False)])
def test_a_doubtful_answer_far_from_the_tracker_is_checked_against_its_window(score, wins):
    guard, aside = Guard(), moved(START, 14)
    guard(START, answer(aside))
    result = guard(START, answer(aside, 0.6), answer(NEAR, score))
    assert guard.engine.asked[1] == START and result.box == pytest.approx(NEAR if wins else aside)


def test_an_answer_that_moved_far_is_searched_again_from_there():
    guard, far = Guard(), moved(START, 30)
    assert guard(START, answer(far), answer(moved(far, 3))).box == pytest.approx(moved(far, 3))
    assert guard.engine.asked == [START, far]


def test_an_absent_object_leaves_the_box_and_the_template_alone():
    guard = Guard()
    result = guard(START, answer(NEAR, 0.9, presence=0.4))
    assert result[:5] == (START, 0.3, False, "coarse", None) and guard.state.template == (START,)
    assert guard(START, answer(NEAR)).present and guard.state.template == (START,)


def test_a_new_place_needs_more_likeness():
    far = moved(START, 80)
    assert Guard()(START, answer(NEAR, presence=0.7)).present
    assert not Guard()(far, answer(far, presence=0.7)).present


def test_the_answer_stays_in_the_window_and_beyond_reach_it_is_absent():
    aside, away = moved(START, 80), moved(START, 110)
    assert Guard()(START, answer(aside), answer(aside)).box == pytest.approx(moved(START, 64), abs=0.1)
    assert Guard()(START, answer(away), answer(away))[:3] == (START, 0.3, False)


def test_an_empty_answer_is_absence():
    assert Guard()(START, answer(NEAR._replace(w=-3.0)))[:3] == (START, 0.3, False)


@pytest.mark.parametrize("exposure", [1, 0.1])
def test_a_still_scene_keeps_its_box_at_any_exposure_and_a_changed_one_does_not(exposure):
    guard = Guard()
    pixels = (guard.picture() * exposure).astype(np.uint8)
    first = guard(START, answer(moved(START, 2)), pixels=pixels).box
    assert guard(moved(START, 3), answer(NEAR), pixels=pixels).box == first
    assert guard(START, answer(NEAR), pixels=np.roll(pixels, 2, 1)).box == pytest.approx(NEAR)


def test_a_still_scene_does_not_freeze_an_answer_that_has_not_settled():
    guard = Guard(share=0.5)
    guard(START, answer(moved(START, 14)))
    assert guard(moved(START, 2), answer(moved(START, 14)), pixels=guard.pixels).box == pytest.approx(moved(START, 8))


def test_a_tiny_box_is_left_alone():
    tiny = Box(107.0, 107.0, 5.0, 5.0)
    assert Guard(start=tiny)(tiny, answer(moved(tiny, 1))).box == tiny


@pytest.mark.parametrize(("trust", "left"), [("auto", -10), ("high", -10), ("low", 0)])
def test_a_side_beyond_the_frame_stays_unless_the_tracker_is_rough(trust, left):
    coarse = Box(-10.0, 100.0, 64.0, 64.0)
    box = Guard(trust=trust, start=coarse)(coarse, answer(Box(-2.0, 102.0, 54.0, 60.0))).box
    assert box.corners == pytest.approx((left, 102, 52, 162))


def test_an_answer_on_a_neighbour_is_not_taken():
    guard, other = Guard(), moved(START, 14)
    assert guard(START, answer(other), neighbours=[other]).box == START and guard.state.template == (START,)


def test_the_prior_does_not_walk_on_to_a_neighbour():
    guard, other = Guard(), moved(START, 14)
    guard(START, answer(other))
    guard(START, answer(NEAR, score=0.5), neighbours=[moved(START, 60)])
    guard(START, answer(moved(START, 30)))
    assert guard.engine.asked == [START]


@pytest.mark.parametrize(("trust", "score", "share"), [("auto", 0.8, 0.45), ("auto", 0.95, 0.05), ("high", 0.8, 0.05)])
def test_in_a_crowd_only_a_good_or_trusted_tracker_is_left_to_the_mixer(trust, score, share):
    box = Guard(0.1, score, trust=trust)(START, answer(NEAR), neighbours=[moved(START, 80)]).box
    assert box == pytest.approx(START.towards(NEAR, share))


def test_a_side_that_a_neighbour_covers_stays_and_the_others_move_half_way():
    in_front = Box(90.0, 140.0, 90.0, 80.0)
    box = Guard()(START, answer(Box(100.0, 104.0, 64.0, 44.0)), neighbours=[in_front]).box
    assert box.corners == pytest.approx((100, 102, 164, 164))


def test_a_pin_keeps_what_is_known_of_the_tracker():
    guard = Guard(score=0.42)
    guard(START, answer(NEAR))
    state = guard.policy.begin(as_frame(guard.picture()), pinned := moved(START, 5), guard.state)
    assert state.template[:2] == (pinned, START) and state.coarse_score == pytest.approx(0.42) and state.memory.all()


@pytest.mark.parametrize(
    ("trust", "authority", "overruled"), [("auto", 1, True), ("auto", 0, False), ("high", 1, False)]
)
def test_sam_overrules_the_mixer_unless_the_tracker_is_trusted(trust, authority, overruled):
    guard, found = Guard(share=0.0, trust=trust), answer(START._replace(h=44.0))
    found.authority = authority
    boxes = [guard(START, found).box for _ in range(10)]
    assert boxes[-1] == pytest.approx(found.box if overruled else START)
