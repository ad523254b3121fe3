"""Writes a file of annotations with a command's other outputs."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ar_sdk.formats.annotations import AnnotationFile
from ar_sdk.io.outputs import Outputs
from ar_sdk.io.video import Source


@contextmanager
def writing(
    file: AnnotationFile, source: Source, out: Path, video: Path | None, masks: Path | None, *inputs: Path
) -> Iterator[Outputs]:
    """`Outputs` that end by writing `file` to `out` as it then is. After a failure, that is its finished frames."""
    is_folder = file.path.is_dir()
    if is_folder and any(out.glob("*.txt")):
        raise FileExistsError(f"{out} already holds labels, which would be lost or mixed with these: use a new folder.")
    if out.suffix and (out.suffix.lower() == ".zip") != (file.path.suffix.lower() == ".zip"):
        raise ValueError(f"The output has the format of {file.path.name}: give {out.name} the same extension.")
    with Outputs(source, None if is_folder else out, video, masks, file.path, *inputs) as outputs:
        folder, finished = outputs.folder(out, "") if is_folder else None, False
        try:
            yield outputs
            finished = True
        finally:
            content = file.dump(None if finished else outputs.frames) if finished or outputs.frames else {}
            if outputs.text and isinstance(content, bytes):
                outputs.text.write(content)
            elif folder and isinstance(content, dict):
                for name, data in content.items():
                    folder.write(name, data)
