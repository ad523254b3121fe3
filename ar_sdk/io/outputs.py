"""A command's streamed outputs. Each is written beside its place, and takes that place only when the run succeeds.

After a failure the finished frames are kept: in the output's place if that was empty, and else beside it.
"""

import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from fractions import Fraction
from pathlib import Path
from types import TracebackType

import numpy as np

from ar_sdk.io.masks import is_our_mask, write_mask
from ar_sdk.io.video import Source, VideoWriter


def refuse_overlap(inputs: Iterable[Path], outputs: Iterable[Path | None]) -> None:
    """No output may be an input, under any name, or another output."""
    chosen = [path for path in outputs if path]
    places = [path.resolve() for path in chosen]
    if twice := [path for path in chosen if places.count(path.resolve()) > 1]:
        raise ValueError(f"{twice[0]} is named for two outputs: give each its own path.")
    if existing := [path for path in chosen if path.exists()]:
        for given in filter(Path.exists, inputs):
            if same := next((path for path in existing if path.samefile(given)), None):
                raise ValueError(f"{same} is also an input: write the output somewhere else.")


class _File:
    """One output file, and the partial file that stands for it until the end."""

    def __init__(self, path: Path) -> None:
        if path.is_dir():
            raise IsADirectoryError(f"{path} is a folder: name a file to write.")
        stream = path.exists() and not path.is_file()  # a device or a pipe is written to, and never replaced
        self.path = path if stream else path.resolve()
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.partial = self.path if stream else self.path.with_name(f"{self.path.stem}.partial{self.path.suffix}")

    def close(self) -> None:
        raise NotImplementedError

    def settle(self, succeeded: bool, frames: int) -> Path | None:
        """Returns where the frames are."""
        if self.partial == self.path or not self.partial.exists():
            return None
        if not succeeded and not frames:
            self.partial.unlink()
            return None
        return self.partial.replace(self.path) if succeeded or not self.path.exists() else self.partial


class _Lines(_File):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._file, self._whole = self.partial.open("wb"), 0

    def write(self, text: str) -> None:
        count = self._file.write(text.encode())
        self._file.flush()
        self._whole += count

    def close(self) -> None:
        try:
            self._file.close()
        finally:
            if self.partial != self.path:
                os.truncate(self.partial, self._whole)  # a full disk leaves half a line


class _Video(_File):
    def __init__(self, path: Path, rate: Fraction) -> None:
        super().__init__(path)
        self.writer = VideoWriter(self.partial, rate)

    def close(self) -> None:
        self.writer.close()


class _Masks:
    def __init__(self, folder: Path, source: Source) -> None:
        names = {path.stem for path in source.images}
        if len(names) < len(source.images):
            raise ValueError(f"Two images in {source.path} differ only in their extension, and would share a mask.")
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.partial, self.earlier = folder, folder / "partial-masks", []
        for path in folder.glob("*.png"):
            if is_our_mask(path):
                self.earlier.append(path)
            elif path.stem in names or (not names and path.stem.isdecimal()):
                raise FileExistsError(
                    f"{path} is not a mask that ar-sdk wrote, and could be overwritten: use another folder."
                )
        shutil.rmtree(self.partial, ignore_errors=True)
        self.partial.mkdir()

    def write(self, name: str, labels: np.ndarray) -> None:
        write_mask(self.partial / ".next", labels)
        (self.partial / ".next").replace(self.partial / f"{name}.png")

    def close(self) -> None:
        (self.partial / ".next").unlink(missing_ok=True)

    def settle(self, succeeded: bool, frames: int) -> Path | None:
        if not succeeded and frames and self.earlier:
            return self.partial
        if succeeded or frames:
            for path in self.earlier:  # or a longer, earlier run's would pass for this one's
                path.unlink()
            for path in list(self.partial.iterdir()):
                path.replace(self.folder / path.name)
        shutil.rmtree(self.partial)
        return self.folder if frames else None


class Outputs:
    """Any of a text file, a video and a folder of masks. Count each finished frame in `frames`."""

    def __init__(
        self, source: Source, text: Path | None, video: Path | None, masks: Path | None, *inputs: Path
    ) -> None:
        given = [source.path, *source.images, *inputs]
        refuse_overlap(given, (text, video, masks))
        refuse_overlap(given, (path.with_stem(f"{path.stem}.partial") for path in (text, video) if path and path.name))
        self.frames = 0
        self._all: list[_File | _Masks] = []
        try:
            self.video = _Video(video, source.rate) if video else None
            self._all += [self.video] if self.video else []
            self.masks = _Masks(masks, source) if masks else None
            self._all += [self.masks] if self.masks else []
            self.text = _Lines(text) if text else None
            self._all += [self.text] if self.text else []
        except BaseException as error:
            self._finish(error)
            raise

    def __enter__(self) -> "Outputs":
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        if error is None:
            try:
                for output in self._all:
                    output.close()
            except BaseException as late:
                self._finish(late)
                raise
        self._finish(error)

    def _finish(self, error: BaseException | None) -> None:
        for output in self._all if error else ():
            with suppress(OSError, ValueError):  # the first error is the one to report
                output.close()
        places = [str(place) for output in self._all if (place := output.settle(error is None, self.frames))]
        if error and places:
            error.add_note(f"The {self.frames} finished frames are in {', '.join(places)}.")
