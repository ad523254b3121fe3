"""The progress bar of the commands that stream frames."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from tqdm import tqdm

from ar_sdk.io.video import Source

Item = TypeVar("Item")


@contextmanager
def progress(items: Iterable[Item], source: Source) -> Iterator[Iterable[Item]]:
    """A bar over one item for each of the source's frames. Ctrl-C is how a camera's run ends, and no failure."""
    try:
        with tqdm(items, total=source.length, unit="frame", leave=False, delay=0.5) as bar:
            yield bar
    except KeyboardInterrupt:
        if not source.is_camera:
            raise
