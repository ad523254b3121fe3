"""When SAM is called and how far it is believed, with a scripted SAM beside the real network."""

from dataclasses import replace

import numpy as np
import pytest

from ar_sdk import Box, Refiner
from ar_sdk.core.frames import as_frame
from ar_sdk.engines.base import Prediction, Query
from ar_sdk.engines.reviewed import SAVED_REVIEWS, ReviewedEngine
from ar_sdk.engines.sam import SamFeatures, SamTemplate

INTERVAL = 10


class ScriptedSam:
    def __init__(self, answer, outlined=1.0, presence=1.0):
        self.answer, self.outlined, self.presence, self.queries, self.memories = answer, outlined, presence, [], 0

    def template(self, frame, box):
        return SamTemplate((), (), (0, 0, 1, 1), self.outlined)

    def predict(self, frame, queries):
        self.queries += [query.box for query in queries]
        features, score = SamFeatures(None, None, None), 0.98 * self.presence
        return [Prediction(self.answer, score, self.presence, "mask", self.answer, features, (1.0,) * 4)]

    def remember(self, template, prediction):
        self.memories += 1
        return template


class Scene:
    def __init__(self, shot, interval=1, answer=None, **sam):
        self.frame, self.box, self.sam = as_frame(shot.pixels), shot.box, ScriptedSam(answer or shot.box, **sam)
        self.engine = ReviewedEngine(Refiner().engine, self.sam, interval)
        self.template = self.engine.template(self.frame, self.box)
        (found,) = self.engine.predict(self.frame, [Query(self.box, self.template)])
        self.sure = replace(found, box=self.box, score=0.98, presence=1.0, deviations=(0.5,) * 4)

    def review(self, frames=1, **changes):
        for _ in range(frames):
            answer, self.template = self.engine.review(self.frame, self.template, replace(self.sure, **changes))
        return answer


def top_half(box):
    return box._replace(h=box.h / 2)


def test_an_easy_object_is_seldom_reviewed_and_a_hard_one_keeps_to_the_budget(shots):
    easy, hard = Scene(shots[0], INTERVAL), Scene(shots[0], INTERVAL, top_half(shots[0].box))
    easy.review(200)
    hard.review(200, score=0.3)
    assert 0 < len(easy.sam.queries) < 6 and len(hard.sam.queries) == 200 / INTERVAL


def test_reviews_that_change_nothing_come_half_as_often(shots):
    scene = Scene(shots[0], INTERVAL)
    scene.review(200, score=0.3)
    assert len(scene.sam.queries) == 100 / INTERVAL


def test_precise_skips_only_a_sure_frame_after_an_idle_review(shots):
    idle, doubtful, useful = Scene(shots[0]), Scene(shots[0]), Scene(shots[0], answer=top_half(shots[0].box))
    idle.review(10)
    doubtful.review(10, score=0.7)
    useful.review(10)
    assert [len(scene.sam.queries) for scene in (idle, doubtful, useful)] == [5, 10, 10]


def test_saved_reviews_are_spent_at_once_and_are_bounded(shots):
    scene = Scene(shots[0], INTERVAL)
    scene.review(300)
    scene.sam.queries.clear()
    scene.sam.answer = top_half(scene.box)
    scene.review(INTERVAL - 1, score=0.0, deviations=scene.box[2:] * 2)
    assert SAVED_REVIEWS - 1 <= len(scene.sam.queries) <= SAVED_REVIEWS


def test_a_change_of_shape_calls_sam_though_the_network_is_sure(shots):
    scene = Scene(shots[0], INTERVAL)
    assert scene.review(INTERVAL).branch != "mask"
    assert scene.review(box=top_half(scene.box)).branch == "mask"


def test_sam_corrects_an_outlined_object_and_renews_the_template(shots):
    scene = Scene(shots[0], answer=top_half(shots[0].box))
    assert scene.review(8).box == pytest.approx(top_half(scene.box))
    assert scene.sam.memories == 2 and not np.allclose(scene.template.network, scene.template.trusted)


def test_some_of_a_correction_is_carried_on_and_fades(shots):
    scene = Scene(shots[0], 100, top_half(shots[0].box))
    while not scene.sam.queries:
        scene.review()
    soon, late = scene.review().box, scene.review(60).box
    assert len(scene.sam.queries) == 1 and soon[:3] == pytest.approx(scene.box[:3])
    assert 0.8 < soon.h / scene.box.h < 0.95 and late == pytest.approx(scene.box, abs=0.1)


def test_sam_does_not_pull_a_drawn_box_from_a_sure_network(shots):
    scene = Scene(shots[0], answer=top_half(shots[0].box), outlined=0.0)
    assert scene.review(8).box == pytest.approx(scene.box)
    assert scene.sam.memories == 0 and scene.template.network is scene.template.trusted
    assert scene.review(score=0.5).box == pytest.approx(top_half(scene.box))


def test_sam_finds_what_the_network_lost_from_the_searched_window(shots):
    scene = Scene(shots[0], outlined=0.0)
    answer = scene.review(box=Box(0, 0, 0, 0), score=0.1, presence=0.1)
    assert answer.box == pytest.approx(scene.box) and answer.presence == 1
    assert scene.sam.queries == [pytest.approx(scene.box, abs=1)]  # windows lie on whole pixels


def test_an_object_that_sam_misses_is_absent_unless_the_network_is_sure(shots):
    scene = Scene(shots[0], presence=0.1)
    assert scene.review().presence == 1 and scene.review(score=0.7).presence == 0.1


def test_sam_missing_a_box_that_it_could_not_outline_does_not_make_it_absent(shots):
    scene = Scene(shots[0], presence=0.1, outlined=0.0)
    assert scene.review(score=0.7).presence == 1 and scene.review(score=0.5).presence == 0.1


@pytest.mark.parametrize("outlined", [0.0, 1.0])
def test_the_networks_boxes_inherit_sams_authority_over_an_outlined_object(shots, outlined):
    scene = Scene(shots[0], outlined=outlined)
    assert scene.sure.authority == 0 and scene.review().authority == outlined
    assert scene.engine.predict(scene.frame, [Query(scene.box, scene.template)])[0].authority == outlined
