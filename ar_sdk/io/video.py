"""One iterator over a video file, a folder of images or a camera, and the H.264 writer."""

import itertools
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import av
import cv2
import numpy as np

from ar_sdk.core.frames import MAX_SIDE
from ar_sdk.io.images import list_images, read_image

DEFAULT_RATE = Fraction(30)
"""Frames a second, for a source that has no timing of its own."""
TIME_BASE = Fraction(1, 90_000)
TURNS = {1: cv2.ROTATE_90_COUNTERCLOCKWISE, 2: cv2.ROTATE_180, 3: cv2.ROTATE_90_CLOCKWISE}
LIGHT_PIXELS = 800_000
"""A video's frames up to this size decode in much less time than they take to track."""


class Picture(NamedTuple):
    pixels: np.ndarray  # uint8 RGB, the way up that a player shows it
    name: str  # the image file's stem, or the frame's number from 00000
    time: Fraction  # seconds since the first frame


def _exact(ratio: Any) -> Fraction:
    return Fraction(ratio.numerator, ratio.denominator)


class Source:
    """Streams `Picture`s, one at a time. A damaged source raises ValueError after those that could be read."""

    def __init__(self, location: str | Path | list[Path]) -> None:
        self.images: list[Path] = []
        self.path, self.rate = Path(), DEFAULT_RATE
        self.length: int | None = None  # as far as it can be known before reading
        self.heavy = True  # whether reading keeps a core busy
        if isinstance(location, list):
            self.images, self.length = location, len(location)
            return
        self.path = Path(location).expanduser()
        if self.path.is_dir():
            self.images = list_images(self.path)
            self.length = len(self.images)
            if not self.images:
                inner = [folder.name for folder in self.path.iterdir() if folder.is_dir() and list_images(folder)]
                raise ValueError(
                    f"{location} holds no images." + (f" Did you mean {self.path / inner[0]}?" if inner else "")
                )
        elif self.path.exists():
            with self._open() as container:
                stream = container.streams.video[0]
                self.length, self.rate = (
                    stream.frames or None,
                    _exact(stream.average_rate or stream.guessed_rate or DEFAULT_RATE),
                )
                self.heavy = stream.codec_context.width * stream.codec_context.height > LIGHT_PIXELS
        elif self.is_camera:
            self.heavy = False
        else:
            raise FileNotFoundError(
                f"{location} does not exist: give a video, a folder of images or a camera's number."
            )

    @property
    def is_camera(self) -> bool:
        return str(self.path).isdecimal() and not self.path.exists()

    def __iter__(self) -> Iterator[Picture]:
        if self.images:
            return (Picture(read_image(path), path.stem, i / self.rate) for i, path in enumerate(self.images))
        return self._camera() if self.is_camera else self._video()

    def read_ahead(self) -> Iterator[Picture]:
        """The same pictures, each read while the caller works on the last. A camera's would only be staler for it."""
        pictures = iter(self)
        if self.is_camera:
            yield from pictures
            return
        with ThreadPoolExecutor(1) as reader:
            pending = reader.submit(next, pictures, None)
            while picture := pending.result():
                pending = reader.submit(next, pictures, None)
                yield picture

    def _open(self) -> av.container.InputContainer:
        try:  # a playlist must not make FFmpeg open a network address
            container = av.open(str(self.path.resolve()), options={"protocol_whitelist": "file"})
        except av.FFmpegError as error:
            raise ValueError(f"{self.path} is not a video that can be read: {error.strerror}.") from error
        streams = container.streams.video
        if (
            not streams
            or container.format.name == "tty"
            or max(streams[0].codec_context.width, streams[0].codec_context.height) > MAX_SIDE
        ):
            container.close()
            raise ValueError(f"{self.path} holds no video, or one over {MAX_SIDE} pixels a side.")
        return container

    def _video(self) -> Iterator[Picture]:
        count, first, cause = 0, None, None
        converter = av.video.reformatter.VideoReformatter()  # left to itself, each frame would set up its own
        with self._open() as container:
            stream = container.streams.video[0]
            stream.codec_context.thread_type = "AUTO"
            promised = max(Fraction(container.duration or 0, av.time_base), stream.frames / self.rate)
            start, end = Fraction(0), None  # of the packets met, in every stream
            try:
                for packet in container.demux():
                    stamp = packet.dts if packet.pts is None else packet.pts
                    if stamp is not None and packet.time_base:
                        start = min(start, stamp * _exact(packet.time_base))
                        end = max(end or start, (stamp + (packet.duration or 0)) * _exact(packet.time_base))
                    for frame in stream.decode(packet) if packet.stream is stream else ():
                        now = count / self.rate if frame.pts is None else frame.pts * _exact(stream.time_base)
                        first = now if first is None else first
                        pixels: np.ndarray = converter.reformat(frame, format="rgb24", threads=1).to_ndarray()
                        if turns := round(frame.rotation / 90) % 4:
                            pixels = cv2.rotate(pixels, TURNS[turns])
                        yield Picture(np.ascontiguousarray(pixels), f"{count:05d}", now - first)
                        count += 1
            except av.FFmpegError as error:
                cause = error.strerror
        if not cause and end is not None and end - start < promised - max(Fraction(1, 10), 2 / self.rate):
            cause = f"it should last {float(promised):.1f} s"
        if cause or count == 0:
            raise ValueError(f"{self.path} is truncated or damaged after {count} frames ({cause or 'it has none'}).")

    def _camera(self) -> Iterator[Picture]:
        level = cv2.utils.logging.setLogLevel(
            cv2.utils.logging.LOG_LEVEL_SILENT
        )  # each back end reports its own failure
        capture = cv2.VideoCapture(int(str(self.path)))
        cv2.utils.logging.setLogLevel(level)
        began = None
        try:
            for count in itertools.count():
                ok, pixels = capture.read()
                if not ok:
                    raise ValueError(
                        f"Camera {self.path} " + (f"stopped after {count} frames." if count else "cannot be opened.")
                    )
                began = began or time.monotonic()
                yield Picture(
                    cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB), f"{count:05d}", Fraction(time.monotonic() - began)
                )
        finally:
            capture.release()


class VideoWriter:
    """H.264 that browsers play, with each frame at its source's time. An odd side gains one row or column."""

    SUFFIXES = (".mp4", ".m4v", ".mov", ".mkv")

    def __init__(self, path: Path, rate: Fraction) -> None:
        if path.suffix.lower() not in self.SUFFIXES:
            raise ValueError(
                f"A video's name must end in one of {', '.join(self.SUFFIXES)}, not {path.suffix!r}: it is H.264."
            )
        # Fragments keep the frames so far playable if the disk fills; closing makes it an ordinary file.
        options = {} if path.suffix.lower() == ".mkv" else {"movflags": "hybrid_fragmented+frag_keyframe"}
        self._container = av.open(str(path.resolve()), "w", options=options)
        settings = {"crf": "20", "preset": "veryfast", "g": "60", "bf": "0"}
        self._stream = self._container.add_stream("libx264", rate.limit_denominator(1001), settings)
        self._last = -1

    def write(self, pixels: np.ndarray, seconds: Fraction) -> None:
        stream = self._stream
        pixels = cv2.copyMakeBorder(pixels, 0, pixels.shape[0] % 2, 0, pixels.shape[1] % 2, cv2.BORDER_REPLICATE)
        if self._last < 0:
            codec = stream.codec_context
            codec.height, codec.width = pixels.shape[:2]
            codec.pix_fmt, codec.time_base, stream.time_base = "yuv420p", TIME_BASE, TIME_BASE
            codec.colorspace = 6  # BT.601, which the conversion from RGB uses; players guess BT.709 for HD
        frame = av.VideoFrame.from_ndarray(np.asarray(pixels, np.uint8), "rgb24")
        self._last = max(round(seconds / TIME_BASE), self._last + 1)
        frame.pts, frame.time_base = self._last, TIME_BASE
        self._container.mux(stream.encode(frame))

    def close(self) -> None:
        started, self._last = self._last >= 0, -1
        with self._container:
            if started:
                self._container.mux(self._stream.encode())

    def __enter__(self) -> "VideoWriter":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
