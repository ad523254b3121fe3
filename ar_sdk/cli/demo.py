"""`ar-sdk demo`."""

import argparse
from pathlib import Path

import numpy as np
from tqdm import tqdm

from ar_sdk.cli.options import Commands, add_model, model_settings
from ar_sdk.datasets import synthetic
from ar_sdk.io import drawing
from ar_sdk.io.atomic import replacing
from ar_sdk.io.video import DEFAULT_RATE, VideoWriter
from ar_sdk.refinement.refiner import Refiner

FRAMES = 90


def register(commands: Commands) -> None:
    parser = commands.add_parser("demo", help="track a synthetic clip, and write a before-and-after video")
    parser.add_argument("--out", "--video", type=Path, default=Path("ar-sdk-demo.mp4"), help="default: ar-sdk-demo.mp4")
    add_model(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    refiner, tracker = Refiner(**model_settings(arguments)), synthetic.TemplateTracker()
    shots, overlaps = synthetic.clip(FRAMES + 1), []
    first = next(shots)
    tracker.initialize(first.pixels, first.box)
    refiner.initialize(first.pixels, first.box)
    with replacing(arguments.out) as temporary, VideoWriter(temporary, DEFAULT_RATE) as video:
        for index, shot in enumerate(tqdm(shots, total=FRAMES, unit="frame")):
            coarse = tracker.track(shot.pixels)
            result = refiner.predict(shot.pixels, coarse)
            overlaps.append((coarse.iou(shot.box), result.box.iou(shot.box)))
            before, after = shot.pixels.copy(), shot.pixels.copy()
            drawing.draw_box(before, coarse, drawing.COARSE, "tracker alone")
            drawing.draw_box(after, result.box, drawing.REFINED, "refined")
            video.write(np.hstack([before, after]), index / DEFAULT_RATE)
    alone, refined = np.mean(overlaps, 0)
    print(f"A synthetic clip of {FRAMES} frames, followed by a simple template tracker. Real video is harder.")
    print(f"Mean overlap with the truth: {alone:.2f} before refinement, {refined:.2f} after.")
    print(f"Wrote {arguments.out}")
