from fractions import Fraction

import numpy as np
import pytest

from ar_sdk import Box
from ar_sdk.core.frames import as_frame
from ar_sdk.io.pictures import Picture
from ar_sdk.trackers.base import Tracked, Tracking
from ar_sdk.trackers.loop import Loop
from ar_sdk.trackers.runs import PATIENCE, from_first_boxes


class Scripted(Tracking):
    """Sees its object where the pixel at its box is lit."""

    refiner = None

    def start(self, frame, box):
        self.box = box

    def advance(self, frame):
        box = self.box if frame[0, int(self.box.x)].any() else None
        return Tracked(box, box, None)


def presence(*scripts, then=None):
    """For scripts such as "xx..x", one for each object, what the run says in the same form."""

    def pictures():
        for number, marks in enumerate(zip(*scripts, strict=True)):
            pixels = np.array([[mark == "x" for mark in marks]], np.uint8)
            yield Picture(as_frame(pixels), "", number, Fraction(0))
        if then:
            raise then

    boxes, said = [Box(x, 0, 1, 1) for x in range(len(scripts))], []
    try:
        for picture, sightings in from_first_boxes(Loop(Scripted), pictures(), boxes, masks=False):
            assert picture.number == len(said) and [each.box for each in sightings.values()] == boxes
            said.append([".x"[each.present] for each in sightings.values()])
    except ValueError as error:
        assert error is then
    else:
        assert then is None
    return ["".join(marks) for marks in zip(*said, strict=True)]


def test_a_moments_doubt_is_not_absence_and_absence_starts_at_its_first_frame():
    doubt, absence = "x" + "." * (PATIENCE - 1) + "xx", "x" + "." * PATIENCE + "x"
    assert presence(doubt + absence, absence + doubt) == ["x" * len(doubt) + absence, absence + "x" * len(doubt)]


@pytest.mark.parametrize("then", [None, ValueError("damaged")])
def test_frames_held_in_doubt_are_given_at_the_end_or_before_an_error(then):
    assert presence("xxxx.", "x....", then=then) == ["xxxxx", "x...."]


def test_host_trackers_are_used_again_when_their_objects_end():
    made, pixels = [], np.ones((1, 2), np.uint8)
    loop = Loop(lambda: made.append(Scripted()) or made[-1], sparse=True)
    for key in range(50):
        assert list(loop.step(pixels, {key: (key % 2, 0, 1, 1), 99: (500, 0, 1, 1)})) == [key]
        assert loop.step(pixels)[key].box == (key % 2, 0, 1, 1)
    assert len(made) == 1
