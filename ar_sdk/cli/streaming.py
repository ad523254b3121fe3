"""What the commands that stream frames share."""

import argparse
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from tqdm import tqdm

from ar_sdk.core.devices import default_threads
from ar_sdk.io.video import Source
from ar_sdk.models.registry import DEFAULT_MODEL

Item = TypeVar("Item")


def leave_a_core(arguments: argparse.Namespace, source: Source) -> None:
    """For one object, reading is as much work as `fast`, whose threads would wait for any that the reader displaces."""
    if arguments.threads is None and arguments.model == DEFAULT_MODEL and source.heavy:
        arguments.threads = default_threads(spare=1)


@contextmanager
def progress(items: Iterable[Item], source: Source) -> Iterator[Iterable[Item]]:
    """A bar over one item for each of the source's frames. Ctrl-C is how a live run ends, and no failure."""
    try:
        with tqdm(items, total=source.length, unit="frame", leave=False, delay=0.5) as bar:
            yield bar
    except KeyboardInterrupt:
        if not source.live:
            raise
