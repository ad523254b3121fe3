"""Decodes the video in a file or a stream, and tells whether all of it was there."""

import errno
import logging
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

import av
from av.format import Flags
from av.stream import Disposition

from ar_sdk.core.frames import MAX_SIDE
from ar_sdk.io.pictures import Converter, Picture

DEFAULT_RATE = Fraction(30)
"""Frames a second, for a source that has no timing of its own."""
IMAGE_CODECS = {"mjpeg", "png", "bmp", "gif", "tiff", "webp"}
NETWORK = "http,https,httpproxy,tcp,tls,crypto,udp,rtp,srtp,srt,rtmp,rtmps"

log = logging.getLogger("ar_sdk")


def _exact(ratio: Any) -> Fraction:
    return Fraction(ratio.numerator, ratio.denominator)


def _merit(stream: av.VideoStream) -> tuple[bool, bool, str, bool]:
    """A cover picture may be the first stream, and the default one. Matroska gives lengths as HH:MM:SS."""
    images = stream.codec_context.name in IMAGE_CODECS
    length = stream.metadata.get("DURATION", "") if images else ""
    return stream.frames != 1, not images, length, bool(stream.disposition & Disposition.default)


class Decoder:
    """One reading of an address that starts with FFmpeg's name for its protocol. `name` stands for it in messages."""

    def __init__(self, address: str, name: str, timeout: float | None = None) -> None:
        # A playlist on disk must not open the network, nor one on the network a file.
        protocol = address.partition(":")[0]
        options = {"protocol_whitelist": protocol if protocol in ("file", "fd") else NETWORK}
        if timeout:  # by default, FFmpeg studies a stream for five seconds before it gives a frame
            options["analyzeduration"] = "500000"
        try:
            self.container = av.open(address, options=options, timeout=timeout)
        except av.FFmpegError as error:  # its own text has the address, and so any password
            raise ValueError(f"{name} is not a video that can be read: {error.strerror}.") from None
        streams = [each for each in self.container.streams.video if each.codec_context]
        stream = max((s for s in streams if not s.disposition & Disposition.attached_pic), key=_merit, default=None)
        self.size = (stream.codec_context.width, stream.codec_context.height) if stream else (0, 0)  # as stored
        if stream is None or self.container.format.name == "tty" or max(self.size) > MAX_SIDE:
            self.container.close()
            raise ValueError(f"{name} holds no video, or one over {MAX_SIDE} pixels a side.")
        self.name, self.stream, self.streamed = name, stream, timeout is not None
        self.rate = _exact(stream.average_rate or stream.guessed_rate or DEFAULT_RATE)

    def __enter__(self) -> "Decoder":
        return self

    def __exit__(self, *_: object) -> None:
        self.container.close()

    def count(self) -> int:
        """The frames that are there, as far as it can be told without decoding them."""
        return len(self.times())

    def times(self) -> list[float]:
        """The seconds from the first frame to each one that is there, without decoding them."""
        stamps: list[Any] = []
        cut = False
        try:
            for packet in self.container.demux(self.stream):
                if packet.size and not packet.is_discard:
                    stamps.append(packet.pts)
                    cut = packet.is_corrupt
        except av.FFmpegError as error:
            log.debug("%s ends early: %s", self.name, error.strerror)
        del stamps[len(stamps) - cut :]
        if None in stamps:
            return [float(number / self.rate) for number in range(len(stamps))]
        first, unit = min(stamps, default=0), float(_exact(self.stream.time_base))
        return sorted((stamp - first) * unit for stamp in stamps)

    def pictures(self, start: int = 0, live: bool = False) -> Iterator[Picture]:
        """The pictures from number `start` on. If any were lost, ValueError follows the last of them."""
        stream, audit, converter, first = self.stream, _Audit(self), None, None
        stream.codec_context.thread_type = "SLICE" if live else "AUTO"  # frame threads hold frames back
        for number, frame in enumerate(self._frames(audit, live)):
            now = number / self.rate if frame.pts is None else frame.pts * _exact(stream.time_base)
            first = now if first is None else first
            audit.saw_frame(frame, now - first)
            converter = converter or Converter(frame, _exact(stream.sample_aspect_ratio or Fraction(1)))
            if number >= start:
                yield Picture(converter(frame), f"{number:05d}", number, now - first, converter.display)
        audit.conclude(live)

    def _frames(self, audit: "_Audit", live: bool) -> Iterator[av.VideoFrame]:
        try:
            for packet in self.container.demux():
                audit.saw_packet(packet)
                # An indexed file's packet is corrupt where the file was cut, and would cost the frames held back.
                if packet.stream is not self.stream or (packet.is_corrupt and self.stream.frames):
                    continue
                try:
                    yield from self.stream.decode(packet)
                except av.InvalidDataError:  # as a player does, go on with the frames after it
                    audit.undecodable()
        except av.FFmpegError as error:
            if not (live and error.errno == errno.EIO):  # a server that hangs up is how a live stream ends
                audit.failure = error.strerror
            try:
                yield from self.stream.decode(None)
            except av.FFmpegError:
                audit.undecodable()


class _Audit:
    """Evidence of lost frames. A gap in time is not enough, because video of a variable rate has pauses."""

    def __init__(self, decoder: Decoder) -> None:
        self._decoder, self._frames, self._packets = decoder, 0, 0
        self._start, self._end = Fraction(0), Fraction(0)  # of the packets met, in every stream
        self._time, self._interval = Fraction(0), 1 / decoder.rate  # of the last frame
        self._corrupt: int | None = None  # how many frames came before the latest sign of damage
        self._gap: tuple[int, str] | None = None  # the latest, and how many frames came before it
        self._lost: str | None = None
        self._cut = False  # whether the latest packet lacks its end
        self.failure: str | None = None

    def saw_packet(self, packet: av.Packet) -> None:
        stamp = packet.dts if packet.pts is None else packet.pts
        if stamp is not None and packet.time_base:
            self._start = min(self._start, stamp * _exact(packet.time_base))
            self._end = max(self._end, (stamp + (packet.duration or 0)) * _exact(packet.time_base))
        if packet.stream is self._decoder.stream and packet.size:
            self._packets, self._cut = self._packets + 1, packet.is_corrupt
            self._corrupt = self._frames if packet.is_corrupt else self._corrupt

    def undecodable(self) -> None:
        if self._frames:  # a recording may begin between two keyframes
            self._lost = self._lost or f"a frame after frame {self._frames} cannot be decoded"

    def saw_frame(self, frame: av.VideoFrame, time: Fraction) -> None:
        self._corrupt = self._frames if frame.is_corrupt else self._corrupt
        if self._frames:
            if time - self._time > 1.75 * max(self._interval, 1 / self._decoder.rate):
                span = f"from {float(self._time):.2f} s to {float(time):.2f} s"
                self._gap = self._frames, f"there is a gap after frame {self._frames}, {span}"
            self._interval = time - self._time
        if self._gap and self._corrupt is not None and abs(self._gap[0] - self._corrupt) <= 16:  # the most reordering
            self._lost = self._lost or self._gap[1]
        self._time, self._frames = time, self._frames + 1

    def _cut_short(self) -> str | None:
        container, stream, rate = self._decoder.container, self._decoder.stream, self._decoder.rate
        if self._cut:
            return "it ends in the middle of a frame"
        measured = container.format.flags & (Flags.ts_discont.value | Flags.no_timestamps.value)  # not declared
        if measured or not self._end or 0 < stream.frames <= self._packets:
            return None
        promised = Fraction(container.duration or 0, av.time_base)
        if container.format.name == "avi":  # FFmpeg shortens a cut AVI's duration to match its size
            promised = max(promised, stream.frames * _exact(stream.time_base))
        slack = 1 / rate / 2 if stream.frames else max(Fraction(1, 10), 2 / rate)
        return f"it should last {float(promised):.1f} s" if self._end - self._start < promised - slack else None

    def conclude(self, live: bool) -> None:
        """A live stream is expected to lose a frame now and then."""
        name = self._decoder.name
        cause = self.failure or (not self._frames and "it has none") or (not live and (self._lost or self._cut_short()))
        if not self._frames and self._decoder.stream.frames and self._decoder.streamed:
            raise ValueError(f"{name} gave no frame. An MP4 whose index is at its end cannot stream: save it first.")
        if cause:
            raise ValueError(f"{name} is truncated or damaged: {self._frames} frames could be read ({cause}).")
        if self._corrupt is not None:
            log.warning("%s has damaged pictures near frame %d.", name, self._corrupt + 1)
        elif self._gap and not live and not self._decoder.stream.frames:  # an index would have told which it is
            log.warning("%s pauses or lacks frames: %s.", name, self._gap[1])
