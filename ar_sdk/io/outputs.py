"""A command's streamed outputs. Each is written beside its place, and takes that place only when the run succeeds.

After a failure the finished frames are kept: in the output's place if that was empty, and else beside it.
"""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import suppress
from fractions import Fraction
from pathlib import Path
from types import TracebackType
from typing import TypeVar

import numpy as np

from ar_sdk.io.atomic import create_beside, is_stream, numbered, open_stream
from ar_sdk.io.decoding import Decoder
from ar_sdk.io.masks import encode_mask, is_our_mask
from ar_sdk.io.pictures import Picture
from ar_sdk.io.video import Source, VideoWriter


def refuse_overlap(inputs: Iterable[Path], outputs: Iterable[Path | None]) -> None:
    """No output may be an input, under any name, or another output."""
    chosen = [path for path in outputs if path]
    places = [path.resolve() for path in chosen]
    if twice := [path for path in chosen if places.count(path.resolve()) > 1]:
        raise ValueError(f"{twice[0]} is named for two outputs: give each its own path.")
    if existing := [path for path in chosen if path.is_file() or path.is_dir()]:
        for given in filter(Path.exists, inputs):
            if same := next((path for path in existing if path.samefile(given)), None):
                raise ValueError(f"{same} is also an input: write the output somewhere else.")


class _Output(ABC):
    path: Path

    @abstractmethod
    def close(self) -> None:
        """Finish writing. It may be called twice."""

    @abstractmethod
    def commit(self) -> None:
        """Take the output's place."""

    @abstractmethod
    def salvage(self, frames: int) -> tuple[Path, int] | None:
        """After a failure that left `frames` finished: where they are, and how many of them."""


class _File(_Output):
    """One output file, and the partial file that stands for it until the end."""

    def __init__(self, path: Path) -> None:
        self.streamed = is_stream(path)
        self.path = path if self.streamed else path.resolve()
        self.partial = path if self.streamed else create_beside(self.path, f"{self.path.stem}.partial")

    @abstractmethod
    def _frames_held(self, frames: int) -> int: ...

    def commit(self) -> None:
        if not self.streamed:
            self.partial.replace(self.path)

    def salvage(self, frames: int) -> tuple[Path, int] | None:
        if self.streamed:
            return None
        if not (held := frames and self._frames_held(frames)):
            self.partial.unlink(missing_ok=True)
            return None
        return self.partial if self.path.exists() else self.partial.replace(self.path), held


class Text(_File):
    def __init__(self, path: Path, finished: Callable[[], int]) -> None:
        super().__init__(path)
        self._file = open_stream(path) if self.streamed else self.partial.open("wb")
        self._finished, self._bytes, self._frames, self._failed = finished, 0, 0, False

    def write(self, text: str | bytes) -> None:
        """All of it reaches the file, or none of it. Nothing is added after a write that failed."""
        if not self._failed:
            self._failed = True
            count = self._file.write(text.encode() if isinstance(text, str) else text)
            self._file.flush()
            self._bytes, self._frames, self._failed = self._bytes + count, self._finished() + 1, False

    def close(self) -> None:
        try:
            self._file.close()
        finally:
            if not self.streamed:
                os.truncate(self.partial, self._bytes)  # a full disk leaves half a line

    def _frames_held(self, frames: int) -> int:
        return 0 if not self._bytes else min(self._frames, frames) if self._failed else frames


class Video(_File):
    def __init__(self, path: Path, source: Source) -> None:
        VideoWriter.check(path)
        super().__init__(path)
        self._source, self._began = source, Fraction(0)
        self._writer: VideoWriter | None = None

    def write(self, pixels: np.ndarray, picture: Picture) -> None:
        """Add `pixels`, to be shown when and as `picture` was."""
        if self._writer is None:
            self._writer, self._began = VideoWriter(self.partial, self._source.rate, picture.display), picture.time
        self._writer.write(pixels, picture.time - self._began)

    def close(self) -> None:
        if self._writer:
            self._writer.close()

    def _frames_held(self, frames: int) -> int:
        with suppress(ValueError), Decoder(f"file:{self.partial}", self.partial.name) as decoder:
            return min(decoder.count(), frames)
        return 0


class Folder(_Output):
    """A file for each frame. It deletes only the files that it replaces by name, and never mixes two runs' files."""

    def __init__(self, path: Path, suffix: str, source: Source) -> None:
        if len({image.stem for image in source.images}) < len(source.images):
            raise ValueError(f"Two images in {source.path} differ only in their extension, and would share an output.")
        self.path, self._suffix, self._written = path, suffix, 0
        found = sorted(file for file in path.glob(f"*{suffix}") if not file.name.startswith("."))
        names = (source.names() or set()) if found else set()
        for file in found:
            self._check(file, replaced=file.stem in names)
        self._created = not path.exists()
        path.mkdir(parents=True, exist_ok=True)
        self._replaces = any(file.stem in names for file in found)
        self.partial = path / next(name for name in numbered(self._staging) if not os.path.lexists(path / name))
        self.partial.mkdir(path.stat().st_mode & 0o777)

    _staging = "partial-files"

    def _check(self, file: Path, replaced: bool) -> None:
        if not replaced and file.stem.isdecimal():
            raise FileExistsError(f"{file} would pass for a part of this run's output: move it, or use another folder.")

    def write(self, name: str, data: bytes) -> None:
        (self.partial / ".next").write_bytes(data)
        (self.partial / ".next").replace(self.partial / f"{name}{self._suffix}")
        self._written += 1

    def close(self) -> None:
        (self.partial / ".next").unlink(missing_ok=True)

    def commit(self) -> None:
        for file in list(self.partial.iterdir()):
            if (place := self.path / file.name).exists():
                file.chmod(place.stat().st_mode)
            file.replace(place)
        self.partial.rmdir()

    def salvage(self, frames: int) -> tuple[Path, int] | None:
        if self._written and self._replaces:
            return self.partial, min(self._written, frames)
        self.commit()
        if self._created and not any(self.path.iterdir()):
            self.path.rmdir()
        return (self.path, min(self._written, frames)) if self._written else None


class Masks(Folder):
    _staging = "partial-masks"

    def _check(self, file: Path, replaced: bool) -> None:
        if not is_our_mask(file) and replaced:
            raise FileExistsError(f"{file} is not a mask that ar-sdk wrote, and would be lost: use another folder.")
        if not replaced and (is_our_mask(file) or file.stem.isdecimal()):
            raise FileExistsError(f"{file} would be mixed with this run's masks: move it, or use another folder.")

    def write(self, name: str, data: bytes | np.ndarray) -> None:
        """Add a frame's mask, as each pixel's index."""
        super().write(name, data if isinstance(data, bytes) else encode_mask(data))


Kind = TypeVar("Kind", bound=_Output)


class Outputs:
    """Any of a text file, a video and a folder of masks. Count each finished frame in `frames`."""

    def __init__(
        self, source: Source, text: Path | None, video: Path | None, masks: Path | None, *inputs: Path
    ) -> None:
        self._source, self._inputs, self.frames = source, [source.path, *source.images, *inputs], 0
        self._all: list[_Output] = []
        refuse_overlap(self._inputs, (text, video, masks))
        try:
            self.video = self._add(Video(video, source)) if video else None
            self.masks = self._add(Masks(masks, ".png", source)) if masks else None
            self.text = self._add(Text(text, lambda: self.frames)) if text else None
        except BaseException as error:
            self._salvage(error)
            raise

    def _add(self, output: Kind) -> Kind:
        self._all.append(output)
        return output

    def file(self, path: Path) -> Text:
        """One more output: a second text file."""
        refuse_overlap(self._inputs, [path, *(output.path for output in self._all)])
        return self._add(Text(path, lambda: self.frames))

    def folder(self, path: Path, suffix: str) -> Folder:
        """One more output: a folder with a file for each frame."""
        refuse_overlap(self._inputs, [path, *(output.path for output in self._all)])
        return self._add(Folder(path, suffix, self._source))

    def __enter__(self) -> "Outputs":
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        if error:
            return self._salvage(error)
        try:
            for output in self._all:
                output.close()
        except BaseException as late:
            self._salvage(late)
            raise
        for output in self._all:
            output.commit()

    def _salvage(self, error: BaseException) -> None:
        places: dict[int, list[str]] = {}
        for output in self._all:
            with suppress(OSError, ValueError):  # the first error is the one to report
                output.close()
            if kept := output.salvage(self.frames):
                places.setdefault(kept[1], []).append(str(kept[0]))
        for count, paths in places.items():
            which = f"The {count} finished frames" if count == self.frames else f"The first {count} frames"
            vars(error).setdefault("__notes__", []).append(f"{which} are in {', '.join(paths)}.")
