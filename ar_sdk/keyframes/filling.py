"""The public function, `fill`."""

import operator
import os
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from tqdm import tqdm

from ar_sdk.core.boxes import Box, as_box
from ar_sdk.core.devices import Device
from ar_sdk.core.frames import ColorOrder, Frame, as_frame
from ar_sdk.engines.loading import Runtime
from ar_sdk.io.video import Source
from ar_sdk.keyframes.gaps import cross, find_gaps
from ar_sdk.keyframes.smoothing import smooth
from ar_sdk.models.registry import DEFAULT_MODEL
from ar_sdk.refinement.refiner import Refiner


@dataclass(frozen=True)
class Filled:
    """One object's track."""

    boxes: dict[int, Box]
    """By frame, in order: the keyframes as they were given, and the boxes between them."""
    scores: dict[int, float]
    """Each box's expected IoU with the box that you would have drawn. A keyframe's is 1."""
    review: list[int]
    """The frame in each gap where another keyframe would help most, starting with the worst gap."""


def fill(
    frames: Iterable[Any] | str | os.PathLike[str],
    keyframes: Mapping[Any, Any],
    model: str | os.PathLike[str] = DEFAULT_MODEL,
    device: Device = "auto",
    *,
    color_order: ColorOrder = "rgb",
    threads: int | None = None,
    runtime: Runtime = "auto",
    progress: bool = False,
) -> Any:
    """Give each object a box on every frame between its keyframes.

    Args:
        frames: The path of a video or a folder of images, or any iterable of frames. It is read once, in order.
        keyframes: `{frame: box}` for one object, or `{id: {frame: box}}` for many. Frames count from 0. A box of
            None says that the object is outside from that frame until its next keyframe.
        model, device, color_order, threads, runtime: As for `Refiner`.
        progress: Show a progress bar.

    Returns:
        A `Filled` for one object, or a dict from each id to its `Filled`.
    """
    if not isinstance(keyframes, Mapping):
        raise ValueError(
            f"The keyframes are of type {type(keyframes).__name__}: pass a dict from frames to boxes, such as "
            "{0: (10, 20, 64, 48), 30: (90, 25, 60, 50)}, or a dict from each object's id to such a dict."
        )
    many = all(isinstance(each, Mapping) for each in keyframes.values())
    tracks = {key: _checked(each, f"object {key!r}") for key, each in keyframes.items()} if many else {}
    tracks = tracks if many else {None: _checked(keyframes, "the object")}
    refiner = Refiner(model, device, color_order=color_order, threads=threads, runtime=runtime)
    scored = {key: {frame: (box, 1.0) for frame, box in track.items() if box} for key, track in tracks.items()}
    advice: dict[Hashable, list[tuple[float, int]]] = {key: [] for key in tracks}
    gaps = [gap for key, track in tracks.items() for gap in find_gaps(key, track)]
    length = max((gap.final + 1 for gap in gaps), default=0)
    with tqdm(_frames(frames, refiner), total=length, unit="frame", leave=False, disable=not progress) as bar:
        for gap in cross(refiner.engine, bar, gaps):
            path = smooth(gap)
            scored[gap.id].update(zip(path.frames, zip(path.boxes, path.scores, strict=True), strict=True))
            advice[gap.id].append(max(zip(path.needs, path.frames, strict=True)))
    filled = {
        key: Filled(
            {frame: rows[frame][0] for frame in sorted(rows)},
            {frame: rows[frame][1] for frame in sorted(rows)},
            [frame for _, frame in sorted(advice[key], reverse=True)],
        )
        for key, rows in scored.items()
    }
    return filled if many else filled[None]


def _checked(keyframes: Mapping[Any, Any], name: str) -> dict[int, Box | None]:
    checked = {}
    for frame, box in keyframes.items():
        try:
            if not hasattr(frame, "__index__") or frame < 0:
                raise ValueError("Frames are whole numbers that count from 0.")
            checked[operator.index(frame)] = None if box is None else as_box(box)
        except ValueError as error:
            raise ValueError(f"Keyframe {frame!r} of {name}: {error}") from None
    return checked


def _frames(frames: Iterable[Any] | str | os.PathLike[str], refiner: Refiner) -> Iterator[Frame]:
    if isinstance(frames, str | os.PathLike):
        source = Source(os.fspath(frames))
        if source.live:
            raise ValueError(f"{source.name} is live, so its frames have no fixed numbers: record it first.")
        return (picture.frame for picture in source.read_ahead())
    # Frames are held for a while, and the caller may read the next one into the same array.
    return (as_frame(as_frame(each, refiner.color_order, refiner.levels).rgb().copy()) for each in frames)
