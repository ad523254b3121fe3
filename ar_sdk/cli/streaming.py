"""What the commands that stream frames share."""

import argparse
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from tqdm import tqdm

from ar_sdk.cli.options import positive
from ar_sdk.core.devices import default_threads
from ar_sdk.io.video import TIMEOUT, Source
from ar_sdk.models.registry import DEFAULT_MODEL

Item = TypeVar("Item")


def add_span(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--start", type=positive, default=1, metavar="N", help="the first frame, counted from 1")
    parser.add_argument("--end", type=positive, metavar="N", help="the last frame, which is included")
    parser.add_argument(
        "--timeout",
        type=_seconds,
        default=TIMEOUT,
        metavar="SECONDS",
        help=f"how long a stream may be silent (default: {TIMEOUT:g})",
    )
    parser.add_argument(
        "--live", action="store_true", help="drop frames rather than fall behind, as cameras and live URLs do unasked"
    )


def _seconds(text: str) -> float:
    if not text.replace(".", "", 1).isdecimal() or not 0 < float(text) <= 1e6:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds above 0, up to a million")
    return float(text)


def open_source(arguments: argparse.Namespace) -> Source:
    """From the options that `add_input` and `add_span` add."""
    if arguments.end and arguments.end < arguments.start:
        raise ValueError(f"--end {arguments.end} comes before --start {arguments.start}.")
    return Source(arguments.input, arguments.start - 1, arguments.end, arguments.timeout, arguments.live)


def leave_a_core(arguments: argparse.Namespace, source: Source) -> None:
    """For one object, reading is as much work as `fast`, whose threads would wait for any that the reader displaces."""
    if arguments.threads is None and arguments.model == DEFAULT_MODEL and source.heavy:
        arguments.threads = default_threads(spare=1)


@contextmanager
def progress(items: Iterable[Item], source: Source) -> Iterator[Iterable[Item]]:
    """A bar over one item for each of the source's frames. Ctrl-C is how a live run ends, once it has begun."""
    total, begun = len(range(source.length or source.stop or 0)[source.start : source.stop]) or None, False

    def watched() -> Iterator[Item]:
        nonlocal begun
        for item in items:
            yield item
            begun = True

    try:
        with tqdm(watched(), total=total, unit="frame", leave=False, delay=0.5) as bar:
            yield bar
    except KeyboardInterrupt:
        if not (source.live and begun):
            raise
