"""How `ar-sdk bench` times. Each case takes turns with its baseline, so that both see the same machine."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import onnx
import torch

from ar_sdk.engines.onnx_graphs import open_session

LONGEST_TURN = 0.25
"""Seconds."""

Work = Callable[[], float]
"""Does one unit of work, and returns the seconds that count."""


class Timing(NamedTuple):
    case: str
    median: float  # milliseconds
    p99: float
    baseline: str
    baseline_median: float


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
    median, p99 = (1000 * np.percentile(samples[0], [50, 99])).tolist()
    return Timing(case, median, p99, baseline, 1000 * float(np.median(samples[1])))


def at_peak(operations: int, precision: str, threads: int) -> Work:
    """That much arithmetic, at the rate of a large matrix product in whichever library is quicker on this CPU."""
    side, int8 = 1024, precision == "int8"
    matrix = torch.ones(side, side, dtype=torch.int8 if int8 else torch.float32)
    graph = (
        "(uint8[N, N] a) => (int32[N, N] c) { c = MatMulInteger(a, b) }"
        if int8
        else "(float[N, N] a) => (float[N, N] c) { c = MatMul(a, b) }"
    )
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 18]> product {graph}')
    model.graph.initializer.append(onnx.numpy_helper.from_array(matrix.numpy(), "b"))
    session = open_session(model.SerializeToString(), threads)
    feed = {"a": np.ones((side, side), np.uint8 if int8 else np.float32)}
    products = partial(session.run, None, feed), partial(torch._int_mm if int8 else torch.mm, matrix, matrix)
    works = [timed(each, per=2 * side**3 / operations) for each in products]
    return min(works, key=lambda work: min(work() for _ in range(5)))
