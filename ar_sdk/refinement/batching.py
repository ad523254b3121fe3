"""Runs many objects' decisions together, so that the passes which they ask for share a batch."""

from collections.abc import Generator, Sequence
from typing import Any, TypeAlias, TypeVar

from ar_sdk.core.frames import Frame
from ar_sdk.engines.base import Engine, Prediction, Query

Outcome = TypeVar("Outcome")
Decision: TypeAlias = Generator[Query, Prediction, Outcome]
"""Yields a query for each pass that it needs, is sent the prediction, and returns its outcome."""


def run_batched(engine: Engine, frame: Frame, decisions: Sequence[Decision[Outcome]]) -> list[Outcome]:
    """Run the decisions to their ends, and return their outcomes in the same order."""
    waiting = dict(enumerate(decisions))
    outcomes: list[Any] = [None] * len(waiting)
    predictions: list[Any] = [None] * len(waiting)
    while waiting:
        queries = []
        for (index, decision), prediction in zip(list(waiting.items()), predictions, strict=True):
            try:
                queries.append(decision.send(prediction))
            except StopIteration as done:
                outcomes[index] = done.value
                del waiting[index]
        predictions = engine.predict(frame, queries)
    return outcomes
