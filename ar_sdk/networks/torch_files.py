"""Opens other projects' torch files with torch's safe loader, which now reads only the zip format of torch 1.6 on.

The published trackers are older than that. Their files are repacked as bytes, so that nothing else unpickles them.
"""

import io
import pickletools
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO

import torch

ITEM_BYTES = {"Double": 8, "Long": 8, "Float": 4, "Int": 4, "Half": 2, "Short": 2, "Char": 1, "Byte": 1, "Bool": 1}
HEADERS = 3
"""The pickles before the content: a magic number, the format's version, and a description of the machine."""


def _scan(file: BinaryIO) -> tuple[list[tuple[str, Any, int]], bytes]:
    """The next pickle's operations, each with its argument and its place, and the pickle's bytes.

    A reference to an earlier string or name has that as its argument.
    """
    start, operations, memo = file.tell(), list[tuple[str, Any, int]](), dict[Any, Any]()
    for operation, argument, place in pickletools.genops(file):
        assert place is not None
        if operation.name.endswith("PUT"):
            memo[argument] = operations[-1][1]
        else:
            argument = memo[argument] if operation.name.endswith("GET") else argument
            operations.append((operation.name, argument, place - start))
    length = file.tell() - start
    file.seek(start)
    return operations, file.read(length)


def as_zip(path: Path | str) -> io.BytesIO:
    """The content of a torch file of either format, in the zip format."""
    file, repacked = io.BytesIO(Path(path).read_bytes()), io.BytesIO()
    if file.getvalue().startswith(b"PK"):
        return file
    for _ in range(HEADERS):
        _scan(file)
    (operations, content), item_bytes = _scan(file), {}
    shortened = bytearray(content)
    for index in reversed([index for index, (name, _, _) in enumerate(operations) if name == "BINPERSID"]):
        # A storage is ("storage", class, key, device, length, None), and the zip format has no None.
        (_, kind, _), (_, key, _), _, _, (last, _, place), _ = operations[index - 6 : index]
        if last != "NONE":
            raise ValueError(f"{path} holds a whole module or a part of a storage, where plain tensors are needed.")
        item_bytes[key] = ITEM_BYTES[kind.removeprefix("torch ").removesuffix("Storage")]
        del shortened[place]
    with zipfile.ZipFile(repacked, "w") as archive:
        archive.writestr("archive/data.pkl", shortened)
        archive.writestr("archive/version", "3\n")
        for key in [argument for _, argument, _ in _scan(file)[0] if isinstance(argument, str)]:
            size = int.from_bytes(file.read(8), "little") * item_bytes[key]
            if len(data := file.read(size)) < size:
                raise ValueError(f"{path} is cut short.")
            archive.writestr(f"archive/data/{key}", data)
    repacked.seek(0)
    return repacked


def load_safely(path: Path | str, classes: Sequence[tuple[type, str]] = ()) -> Any:
    """What the file holds, on the CPU. Besides tensors and plain data, it may name only `classes`."""
    with torch.serialization.safe_globals(list(classes)):
        return torch.load(as_zip(path), "cpu", weights_only=True)
