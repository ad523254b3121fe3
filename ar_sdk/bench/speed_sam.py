"""What `ar-sdk bench` times against SAM 2.1 on the whole frame, in the same precision. It needs the `precise` extra."""

import itertools
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
import torch

from ar_sdk.bench.speed import Bench
from ar_sdk.bench.timing import Timing, timed
from ar_sdk.core.boxes import Box
from ar_sdk.core.crops import to_window
from ar_sdk.io.video import Source
from ar_sdk.models.hub import download
from ar_sdk.models.registry import PRECISE
from ar_sdk.networks import hub, sam
from ar_sdk.networks.detector import Detr
from ar_sdk.refinement.refiner import Refiner
from ar_sdk.segmentation.segmenter import Segmenter
from ar_sdk.trackers.follower import Follower

SIZE = 1024
MEMORIES = 7
MAX_FRAMES = 100


def _corners(box: Box, pixels: np.ndarray) -> tuple[float, ...]:
    return to_window(box, Box(0, 0, pixels.shape[1], pixels.shape[0]))


def tracking(bench: Bench) -> Iterator[Timing]:
    """Against transformers' own video loop, once its memory is full."""
    first, device, model = bench.shots[0], bench.device, sam.Sam(download(PRECISE.source), bench.device, SIZE).model
    session = hub.import_transformers().Sam2VideoInferenceSession(
        None, SIZE, SIZE, device, device, device, dtype=model.dtype
    )
    corners = SIZE * torch.tensor(_corners(first.box, first.pixels)).view(1, 1, 2, 2)
    prompt = {"point_coords": corners, "point_labels": torch.tensor([[[2, 3]]])}
    session.add_point_inputs(session.obj_id_to_idx(1), 0, prompt)
    session.obj_with_new_inputs = [1]
    theirs, ours = (itertools.cycle(shot.pixels for shot in bench.shots) for _ in range(2))
    whole = timed(
        lambda: model(session, frame=hub.normalise(cv2.resize(next(theirs), (SIZE, SIZE)), model)[0]).pred_masks.cpu()
    )
    for _ in range(MEMORIES - 1):
        whole()
    follower = Follower(Refiner("precise", device, threads=bench.refiner.spec.threads))
    follower.start(next(ours), first.box)
    work = timed(lambda: follower.advance(next(ours)))
    yield bench.compare("tracking with precise", work, "SAM 2.1 on the whole frame", whole, rounds=2)


def segmenting(bench: Bench, video: Path) -> Iterator[Timing]:
    """The mean over a real video, since the cost depends on what is found, and most frames skip the detector."""
    frames = [picture.pixels for picture in itertools.islice(Source(video), MAX_FRAMES)]
    segmenter, detect = Segmenter(**bench.settings), Detr(bench.device)
    model = sam.Sam(download(PRECISE.source), bench.device, SIZE)
    turns = itertools.cycle(frames[:: len(frames) // 4 + 1])

    def ours() -> None:
        segmenter.reset()
        sum(1 for _ in map(segmenter.segment, frames))

    def theirs() -> None:
        features = model.encode(cv2.resize(pixels := next(turns), (SIZE, SIZE)))
        model.prompt(features, _corners(max(detect(pixels), key=lambda found: found.confidence).box, pixels))

    yield bench.compare(
        f"segmenting {video.name}", timed(ours, len(frames)), "DETR + one whole-frame mask", timed(theirs), rounds=1
    )
