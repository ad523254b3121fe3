"""Reads pictures on a thread of their own, so that the caller can time out, be interrupted, or fall behind."""

import math
import queue
import threading
import time
from collections.abc import Callable, Generator
from contextlib import closing, suppress

from ar_sdk.io.pictures import Picture

Pictures = Generator[Picture, None, None]
POLL = 0.1


class _Handover:
    """Holds one picture at a time, and at last None or the reader's error."""

    def __init__(self, due: Callable[[Picture], float]) -> None:
        self.slot: queue.Queue[Picture | Exception | None] = queue.Queue(1)
        self.began, self.abandoned, self._due = math.inf, False, due

    def read(self, pictures: Pictures) -> None:
        try:
            with closing(pictures):
                for picture in pictures:
                    self._offer(picture, self._due(picture))
                    if self.abandoned:
                        return
        except Exception as error:
            self._offer(error, math.inf)
        else:
            self._offer(None, math.inf)

    def _offer(self, item: Picture | Exception | None, due: float) -> None:
        while not self.abandoned:
            wait = self.began + due - time.monotonic()
            if wait <= 0:
                with suppress(queue.Empty):
                    self.slot.get_nowait()
            with suppress(queue.Full):
                return self.slot.put(item, timeout=min(max(wait, 0), POLL))


def in_background(pictures: Pictures, name: str, timeout: float | None, due: Callable[[Picture], float]) -> Pictures:
    """The same pictures, each read while the caller works on the last.

    Args:
        timeout: The most seconds to wait for a picture.
        due: For a picture, the seconds after the first at which it takes the place of one that is still waiting.
    """
    handover = _Handover(due)
    reader = threading.Thread(target=handover.read, args=(pictures,), daemon=True)
    reader.start()
    try:
        while (item := handover.slot.get(timeout=timeout)) is not None:
            if isinstance(item, Exception):
                raise item
            handover.began = min(handover.began, time.monotonic())
            yield item
    except queue.Empty:
        raise TimeoutError(f"{name} sent no frame for {timeout:g} s: raise --timeout if it is only slow.") from None
    finally:
        handover.abandoned = True
        reader.join(1)  # one that waits on a silent pipe cannot be woken
