"""How `ar-sdk bench` times. Each case takes turns with its baseline, so that both see the same machine."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

LONGEST_TURN = 0.25
"""Seconds."""

Work = Callable[[], float]
"""Does one unit of work, and returns the seconds that count."""


class Timing(NamedTuple):
    case: str
    median: float  # milliseconds
    mean: float
    p99: float
    baseline: str
    baseline_median: float
    baseline_mean: float

    @property
    def speed(self) -> float:
        """By the means, since a user waits for the slow calls too."""
        return self.baseline_mean / self.mean


def timed(call: Callable[[], Any], per: float = 1) -> Work:
    def work() -> float:
        began = time.perf_counter()
        call()
        return (time.perf_counter() - began) / per

    return work


def compare(seconds: float, case: str, work: Work, baseline: str, reference: Work, rounds: int = 4) -> Timing:
    """The two take at least `rounds` turns, and more while there is time: a shared machine's speed wanders."""
    samples: tuple[list[float], list[float]] = [], []
    turn, deadline = min(seconds / rounds / 2, LONGEST_TURN), time.perf_counter() + seconds
    while rounds > 0 or time.perf_counter() < deadline:
        rounds -= 1
        for each, kept in zip((work, reference), samples, strict=True):
            each()  # warms it, and lets the other's threads fall asleep
            end = time.perf_counter() + turn
            kept.append(each())
            while time.perf_counter() < end:
                kept.append(each())
    ours, theirs = (1000 * np.array(each) for each in samples)
    median, p99 = np.percentile(ours, [50, 99]).tolist()
    return Timing(case, median, float(ours.mean()), p99, baseline, float(np.median(theirs)), float(theirs.mean()))
