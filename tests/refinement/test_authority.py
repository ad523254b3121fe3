from ar_sdk import Box
from ar_sdk.engines.base import Prediction
from ar_sdk.refinement.authority import LEADS, next_lead, overruling

FOUND = Box(0, 0, 100, 100)


def overruled(coarse, frames=20, authority=1.0, coarse_score=0.7):
    lead, found = LEADS[0], Prediction(FOUND, 0.95, 1.0, "mask", FOUND, None, (1.0,) * 4, authority)
    for _ in range(frames):
        lead = next_lead(lead, found, coarse)
    return overruling(lead, coarse_score)


def test_sam_overrules_the_mixer_only_after_a_lasting_disagreement():
    rough = FOUND._replace(h=70)
    assert overruled(rough) == 1 and 0 < overruled(rough, frames=1) < 0.5
    assert overruled(FOUND._replace(h=94)) == 0


def test_the_network_alone_and_a_good_tracker_are_left_to_the_mixer():
    rough = FOUND._replace(h=70)
    assert overruled(rough, authority=0.0) == overruled(rough, coarse_score=0.95) == 0
