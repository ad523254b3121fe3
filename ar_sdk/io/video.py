"""One iterator over a video file, a folder of images, a stream or a camera, and the H.264 writer."""

import itertools
import math
import re
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from fractions import Fraction
from functools import cached_property
from pathlib import Path

import av
import cv2
import numpy as np

from ar_sdk.core.frames import as_frame
from ar_sdk.core.levels import Levels
from ar_sdk.io.background import Pictures, in_background
from ar_sdk.io.decoding import DEFAULT_RATE, Decoder
from ar_sdk.io.images import list_images, read_image
from ar_sdk.io.pictures import LIGHT_PIXELS, Display, Picture

TIMEOUT = 15.0
"""The seconds for which a stream may be silent."""
MAX_LAG = 0.25
"""The seconds by which a live stream may run late before frames are dropped."""
TIME_BASE = Fraction(1, 90_000)
ENCODING_FRAMES = 4
"""How many large frames are encoded at once. A run that is killed loses them."""
URL = re.compile(r"(?P<scheme>[a-z][a-z0-9]+://)([^/]*@)?(?P<place>[^?#]*)")


class Source:
    """Streams `Picture`s, one at a time. A damaged source raises ValueError after those that could be read.

    Args:
        location: A video, a folder or list of images, a URL, a pipe, "-" for standard input, or a camera's number.
        start, stop: The numbers, from 0, of the first picture to give and of the first to leave out.
        timeout: The seconds for which a stream may be silent.
        live: Drop frames rather than fall behind. A camera does so unasked, and so does a URL of unknown length.
    """

    def __init__(
        self,
        location: str | Path | list[Path],
        start: int = 0,
        stop: int | None = None,
        timeout: float = TIMEOUT,
        live: bool = False,
    ) -> None:
        self.start, self.stop, self.timeout, self.live = start, stop, timeout, live
        self.images: list[Path] = location if isinstance(location, list) else []
        self.name = "The list of images" if isinstance(location, list) else str(location)
        self.path, self.rate = Path() if isinstance(location, list) else Path(location).expanduser(), DEFAULT_RATE
        self.once = False  # whether reading uses it up
        self.heavy = True  # whether reading keeps a core busy
        self.dropped = 0  # how many frames of a live source were passed over
        self._address, self._frames, self._clocked = "", 0, False
        self._begun: Pictures | None = None
        if not isinstance(location, list):
            self._find(str(location))

    def _find(self, location: str) -> None:
        if location == "-":
            self.path, self.name, self._address, self.once = Path("/dev/stdin"), "Standard input", "fd:", True
        elif url := URL.match(location):
            self.name = url["scheme"] + url["place"]  # with no password or token
            self.path, self._address, self.once = Path(self.name), location, True
        elif self.path.is_dir():
            self.images = _images_in(self.path)
        elif self.path.exists():
            self._address, self.once = f"file:{self.path.absolute()}", not self.path.is_file()
            if not self.once:
                with Decoder(self._address, self.name) as decoder:
                    self._frames, self.rate = decoder.stream.frames, decoder.rate
                    self.heavy = math.prod(decoder.size) > LIGHT_PIXELS
        elif location.isdecimal():
            self.name, self.heavy = f"Camera {location}", False
            self.once = self.live = self._clocked = True
        else:
            raise FileNotFoundError(
                f"{location} does not exist: give a video, a folder of images, a stream's URL or a camera's number."
            )

    @property
    def length(self) -> int | None:
        """How many frames the whole source has, as far as it can be known before reading."""
        return len(self.images) or self._frames or None

    @cached_property
    def first(self) -> Picture:
        """The first picture, which a stream then gives again."""
        pictures = iter(self)
        first = next(pictures)
        if self.once:
            self._begun = (picture for picture in itertools.chain([first], pictures))
        return first

    @property
    def size(self) -> tuple[int, int]:
        """The first picture's width and height."""
        return self.first.frame.size

    def names(self) -> set[str] | None:
        """The names that the pictures will have. A stream's cannot be known."""
        if self.images:
            return {path.stem for path in self.images[self.start : self.stop]}
        if self.once:
            return None
        with Decoder(self._address, self.name) as decoder:
            return {f"{number:05d}" for number in range(decoder.count())[self.start : self.stop]}

    def times(self) -> list[float]:
        """The seconds from the source's first frame to each of its frames."""
        if self.images:
            return [float(number / self.rate) for number in range(len(self.images))]
        if self.once:
            raise ValueError(f"{self.name} can be read only once: save it as a video file first.")
        with Decoder(self._address, self.name) as decoder:
            return decoder.times()

    def __iter__(self) -> Pictures:
        return self.read_ahead() if self.once or self.live else self._span()

    def read_ahead(self) -> Pictures:
        """The same pictures, each read while the caller works on the last."""
        begun, self._begun = self._begun, None
        return begun or self._counting(
            in_background(self._span(), self.name, self.timeout if self.once else None, self._due)
        )

    def _counting(self, pictures: Pictures) -> Pictures:
        with closing(pictures):
            for count, picture in enumerate(pictures):
                self.dropped = picture.number - self.start - count
                yield picture

    def _due(self, picture: Picture) -> float:
        if not self.live:
            return math.inf
        return 0 if self._clocked else float(picture.time) - float(self.start / self.rate) + MAX_LAG

    def _span(self) -> Pictures:
        picture = None
        with closing(
            self._from_images() if self.images else self._video() if self._address else self._camera()
        ) as read:
            for picture in read:
                yield picture
                if picture.number + 1 == self.stop:
                    break
        if picture is None:
            raise ValueError(f"{self.name} ends before frame {self.start + 1}.")

    def _from_images(self) -> Pictures:
        levels = Levels()
        for number, path in enumerate(self.images[self.start :], self.start):
            yield Picture(as_frame(read_image(path, levels)), path.stem, number, number / self.rate)

    def _video(self) -> Pictures:
        # The wait in `read_ahead` ends first; this one frees the connection.
        with Decoder(self._address, self.name, self.timeout + 1 if self.once else None) as decoder:
            container, self.rate = decoder.container, decoder.rate
            endless = container.format.name in ("hls", "dash") or (container.size or 0) <= 0
            self.live |= bool(URL.match(self._address)) and endless and not container.duration
            self._clocked = self.live and container.format.name == "mpjpeg"  # an IP camera's JPEGs have no times
            pictures = decoder.pictures(self.start, self.live)
            yield from _timed_on_arrival(pictures) if self._clocked else pictures

    def _camera(self) -> Pictures:
        set_log_level = getattr(cv2.utils, "logging", cv2).setLogLevel  # it moved in OpenCV 4.13
        level = set_log_level(0)  # or each back end would report its own failure
        capture = cv2.VideoCapture(int(self.path.name))
        set_log_level(level)

        def pictures() -> Iterator[Picture]:
            for number in itertools.count():
                ok, pixels = capture.read()
                if not ok:
                    raise ValueError(
                        f"{self.name} {f'stopped after {number} frames' if number else 'cannot be opened'}."
                    )
                if number >= self.start:
                    yield Picture(as_frame(pixels, "bgr"), f"{number:05d}", number, Fraction(0))

        try:
            yield from _timed_on_arrival(pictures())
        finally:
            capture.release()


def _images_in(folder: Path) -> list[Path]:
    if images := list_images(folder):
        return images
    inner = [each for each in folder.iterdir() if each.is_dir() and list_images(each)]
    raise ValueError(f"{folder} holds no images." + (f" Did you mean {inner[0]}?" if inner else ""))


def _timed_on_arrival(pictures: Iterator[Picture]) -> Iterator[Picture]:
    began = None
    for picture in pictures:
        now = time.monotonic()
        began = began or now
        yield replace(picture, time=Fraction(now - began))


class VideoWriter:
    """H.264 that browsers play, with each frame at its source's time. An odd side gains one row or column."""

    SUFFIXES = (".mp4", ".m4v", ".mov", ".mkv")

    def __init__(self, path: Path, rate: Fraction, display: Display = Display()) -> None:  # noqa: B008 - immutable
        self.check(path)
        # Each frame reaches the disk as a fragment, so a killed run's video plays. Closing makes it an ordinary file.
        options = {"movflags": "hybrid_fragmented+frag_every_frame", "flush_packets": "1"}
        if path.suffix.lower() == ".mkv":
            options = {"cluster_time_limit": "0", "flush_packets": "1"}
        self._container = av.open(f"file:{path.absolute()}", "w", options=options)
        settings = {"qp": "22", "preset": "ultrafast", "g": "60"}  # "crf" would spend a third of the time on analysis
        self._stream = self._container.add_stream("libx264", rate.limit_denominator(1001), settings)
        self._display, self._last = display, -1

    @classmethod
    def check(cls, path: Path) -> None:
        if path.suffix.lower() not in cls.SUFFIXES:
            raise ValueError(
                f"A video's name must end in one of {', '.join(cls.SUFFIXES)}, not {path.suffix!r}: it is H.264."
            )

    def write(self, pixels: np.ndarray, seconds: Fraction) -> None:
        codec = self._stream.codec_context
        if pixels.shape[0] % 2 or pixels.shape[1] % 2:
            pixels = cv2.copyMakeBorder(pixels, 0, pixels.shape[0] % 2, 0, pixels.shape[1] % 2, cv2.BORDER_REPLICATE)
        if self._last < 0:
            codec.height, codec.width = pixels.shape[:2]
            codec.pix_fmt, codec.time_base, self._stream.time_base = "yuv420p", TIME_BASE, TIME_BASE
            codec.sample_aspect_ratio, codec.color_primaries, codec.color_trc = self._display
            codec.colorspace = 6  # BT.601's matrix, which OpenCV uses; players would guess BT.709 for HD
            if codec.width * codec.height > LIGHT_PIXELS:  # encode while the caller works on the next frames
                codec.thread_type, codec.thread_count = "FRAME", ENCODING_FRAMES
        planes: np.ndarray = cv2.cvtColor(pixels, cv2.COLOR_RGB2YUV_I420)
        frame = av.VideoFrame.from_numpy_buffer(planes, "yuv420p")
        self._last = max(round(seconds / TIME_BASE), self._last + 1)
        frame.pts, frame.time_base = self._last, TIME_BASE
        self._container.mux(self._stream.encode(frame))

    def close(self) -> None:
        started, self._last = self._last >= 0, -1
        with self._container:
            if started:
                self._container.mux(self._stream.encode())

    def __enter__(self) -> "VideoWriter":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
