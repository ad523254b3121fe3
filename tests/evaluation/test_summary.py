from pathlib import Path

import numpy as np
import pytest

from ar_sdk.datasets.sequences import Sequence
from ar_sdk.evaluation.runs import Outcome, Run
from ar_sdk.evaluation.summary import summarise

STEADY, ERRATIC = np.linspace(-0.2, 0.2, 10), np.linspace(-20, 20, 10)


@pytest.mark.parametrize(
    ("mine", "other", "spread", "advice"),
    [
        (5, 5.3, STEADY, "Refining helps here: use mine, and success rises by 5.0."),
        (-1, 3, STEADY, "Refining helps here: use other, and success rises by 3.0."),
        (0.3, 0.7, STEADY, "Refining helps here: use other, and success rises by 0.7."),
        (-3, 0.2, STEADY, "Refining does not help here: success changes by +0.2 at best, with other."),
        (2, 1, ERRATIC, "Refining may not help: with mine, success rises by 2.0, but"),
        (2, 1, STEADY[4:6], "Refining helps here: use mine, and success rises by 2.0. With fewer than 8 sequences"),
    ],
)
def test_advice(mine, other, spread, advice):
    outcomes = []
    for index, noise in enumerate(spread):
        scores = {"before": 50, "after": 50 + mine + noise, "other": 50 + other + noise}
        tallies = {name: np.array([1, *[value] * 25]) for name, value in scores.items()}
        runs = dict.fromkeys(scores, Run(np.ones((2, 4)), 1.0))
        outcomes.append(Outcome(Sequence(str(index), Path(), Path()), 2, runs, tallies, np.ones((2, 4))))
    assert summarise(outcomes, {}, {}, {"after": "mine", "other": "other"})["advice"].startswith(advice)
