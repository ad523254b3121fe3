"""Names a finished run by all that decides it, so that a later run can resume from it and is never stale."""

import hashlib
from collections.abc import Iterable
from functools import cache
from importlib.metadata import distributions
from pathlib import Path

from ar_sdk.models.registry import packaged


def _stamps(paths: Iterable[Path]) -> list[tuple[str, int, int, int]]:
    """What changes when one of these files, or a file directly in one of these folders, does."""
    files = (file for path in paths for file in (sorted(path.iterdir()) if path.is_dir() else [path]) if file.is_file())
    return [(str(file.resolve()), (info := file.stat()).st_size, info.st_mtime_ns, info.st_ctime_ns) for file in files]


@cache
def _software() -> str:
    """A digest of our code and weights, and of the version of every installed package."""
    weights = packaged("")
    code = {*Path(__file__).parents[1].rglob("*.py"), *(weights.parent / "adapters").rglob("*.py")}
    digest = hashlib.sha256(repr(sorted(f"{each.name} {each.version}" for each in distributions())).encode())
    for file in sorted({*code, *filter(Path.is_file, weights.iterdir())}):
        digest.update(file.read_bytes())
    return digest.hexdigest()


def run_key(settings: object, inputs: Iterable[Path | str | None]) -> str:
    """Inputs that name no file or folder are passed over."""
    stamps = _stamps(Path(each) for each in inputs if each)
    return hashlib.sha256(repr((_software(), settings, stamps)).encode()).hexdigest()[:24]
