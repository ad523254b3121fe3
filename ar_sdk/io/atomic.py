"""Writing a file so that a failure leaves what was there before."""

import itertools
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


def _descriptor(path: Path) -> int | None:
    """The open file that `-` or /dev/stdout stands for. Opening it afresh would empty a file that it appends to."""
    if str(path) == "-":
        return 1
    for _ in range(8):
        if found := re.fullmatch(r"(/dev|/proc/\d+)/fd/(\d+)", str(path.parent.resolve() / path.name)):
            return int(found[2])
        if not path.is_symlink():
            break
        path = path.parent / path.readlink()
    return None


def is_stream(path: Path) -> bool:
    """Standard output, a device or a pipe, which is written to and never replaced."""
    return _descriptor(path) is not None or (path.exists() and not path.is_file() and not path.is_dir())


def open_stream(path: Path) -> BinaryIO:
    descriptor = _descriptor(path)
    return path.open("wb") if descriptor is None else os.fdopen(os.dup(descriptor), "wb")


def numbered(stem: str, suffix: str = "") -> Iterator[str]:
    """Names to try until one is free."""
    return (f"{stem}{f'-{count}' * (count > 1)}{suffix}" for count in itertools.count(1))


def create_beside(path: Path, stem: str) -> Path:
    """A new, empty file that can take the place of `path`: it has that file's permissions, and harms no other."""
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder: name a file to write.")
    earlier = path.stat() if path.exists() else None
    if earlier and not os.access(path, os.W_OK):
        raise PermissionError(f"{path} is read-only: write the output somewhere else.")
    path.parent.mkdir(parents=True, exist_ok=True)
    names = numbered(stem, path.suffix)
    while True:
        with suppress(FileExistsError):
            (new := path.with_name(next(names))).touch(0o600 if earlier else 0o666, exist_ok=False)
            break
    if earlier:
        with suppress(OSError, AttributeError):  # not every user may, and Windows cannot
            os.chown(new, earlier.st_uid if os.geteuid() == 0 else -1, earlier.st_gid)
        shutil.copymode(path, new)
    return new


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which takes the place of `path` if the block succeeds."""
    if is_stream(path):
        with tempfile.TemporaryDirectory() as folder:
            yield (temporary := Path(folder, path.name))
            with temporary.open("rb") as file, open_stream(path) as stream:
                shutil.copyfileobj(file, stream)
        return
    path = path.resolve()
    temporary = create_beside(path, f".{path.stem}.{os.getpid()}")
    try:
        yield temporary
        if path.exists():  # some writers make the file anew
            shutil.copymode(path, temporary)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
