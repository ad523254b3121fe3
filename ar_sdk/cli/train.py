"""`ar-sdk train`, `ar-sdk label` and `ar-sdk fit-guard`."""

import argparse
import json
from dataclasses import fields, replace
from itertools import chain
from pathlib import Path
from typing import get_args

from ar_sdk.cli.options import Commands, add_device, positive
from ar_sdk.models.config import CONFIGS, Backbone, Config, Correlation

CALIBRATION_BATCHES = 8
SHOTS_ON_A_GPU = 16


def data_set(text: str) -> tuple[Path, float]:
    folder, mark, share = text.rpartition("=")
    if mark and share.replace(".", "", 1).isdecimal() and float(share) > 0:
        return Path(folder), float(share)
    return Path(text), 1.0


def register(commands: Commands) -> None:
    # An option that is left out takes its default from Config or Recipe.
    parser = commands.add_parser("train", help="train a network", argument_default=argparse.SUPPRESS)
    parser.add_argument(
        "data", nargs="+", type=data_set, metavar="DATA[=SHARE]", help="a data set, and how often to draw from it"
    )
    parser.add_argument("--out", type=Path, required=True, help="the run's folder; a run found there is resumed")
    parser.add_argument("--config", choices=CONFIGS, default="fast", help="the design (default: fast)")
    parser.add_argument(
        "--init",
        dest="start",
        metavar="FROM",
        help="imagenet (the default), random, fast, or a weight file to fine-tune",
    )
    parser.add_argument("--steps", type=int, help="steps of phase 1")
    parser.add_argument("--selector-steps", type=positive, help="steps of phase 2, if there is a selector")
    parser.add_argument("--segmenter-steps", type=positive, help="steps of phase 3, if there is a segmenter")
    parser.add_argument("--objects", type=positive, help="objects in each step")
    parser.add_argument("--rate", type=float, help="the peak learning rate")
    parser.add_argument("--seed", type=int)
    parser.add_argument("--workers", type=int, help="processes that prepare batches")
    parser.add_argument("--reuse", type=positive, help="steps that each batch takes part in, to keep a GPU busy")
    parser.add_argument("--validation-batches", type=int, help="held-out batches to measure on at the end")
    parser.add_argument("--compile", action="store_true", help="use torch.compile, which needs a C++ compiler")
    add_device(parser)
    network = parser.add_argument_group("changes to the design")
    network.add_argument(
        "--backbone", choices=get_args(Backbone), help="default: that of --init's weights, or else the design's"
    )
    network.add_argument("--crop", type=int, help="the input's side in pixels")
    network.add_argument("--width", type=int, help="channels in the neck and heads")
    network.add_argument("--mask-width", type=int, help="channels in the mask head")
    network.add_argument("--templates", type=int, choices=(1, 2), help="2 adds a recent template to the trusted one")
    network.add_argument("--deviations", action=argparse.BooleanOptionalAction, help="learn each side's error")
    network.add_argument("--correlation", choices=get_args(Correlation))
    network.add_argument("--non-local", action=argparse.BooleanOptionalAction)
    network.add_argument("--selector", action=argparse.BooleanOptionalAction)
    network.add_argument("--segmenter", action=argparse.BooleanOptionalAction)
    parser.set_defaults(run=train)

    parser = commands.add_parser("label", help="label video for training, with SAM 2.1")
    parser.add_argument("inputs", nargs="+", type=Path, metavar="INPUT", help="videos, or folders of frames")
    parser.add_argument("--out", type=Path, required=True, help="the data set's folder; shots found there are skipped")
    kind = parser.add_mutually_exclusive_group()
    kind.add_argument(
        "--pairs", action="store_true", help="each INPUT is a folder of images of two frames side by side"
    )
    kind.add_argument("--boxes", action="store_true", help="each INPUT is a data set whose boxes are the prompts")
    parser.add_argument("--stride", type=positive, default=6, help="label every Nth frame (default: 6)")
    parser.add_argument("--frames", type=positive, default=12, help="labelled frames in each shot (default: 12)")
    parser.add_argument("--objects", type=positive, default=3, help="the most detections in each shot (default: 3)")
    parser.add_argument("--shots", type=positive, help="the most shots from each video (default: all)")
    parser.add_argument("--teacher", choices=("tiny", "base-plus"), default="tiny", help="SAM 2.1's size")
    parser.add_argument(
        "--size", type=int, choices=(448, 672, 896), default=672, help="the side that SAM sees frames at (default: 672)"
    )
    add_device(parser)
    parser.set_defaults(run=label)

    parser = commands.add_parser("fit-guard", help="fit the guard to a network, on sequences with true boxes")
    parser.add_argument("data", nargs="+", type=Path, metavar="DATA", help="sequences with true boxes, as eval reads")
    parser.add_argument("--model", type=Path, required=True, help="a weight file; the guard is written beside it")
    parser.add_argument(
        "--results", nargs="+", type=Path, default=[], metavar="DIR", help="real trackers' runs, as DIR/SEQUENCE.txt"
    )
    parser.add_argument("--frames", type=positive, default=300, help="the most from each sequence (default: 300)")
    parser.add_argument("--steps", type=positive, default=1000, help="steps of the fit (default: 1000)")
    parser.add_argument("--seed", type=int, default=0)
    add_device(parser)
    parser.set_defaults(run=fit_guard)


def _given(arguments: argparse.Namespace, settings: type) -> dict:
    return {field.name: getattr(arguments, field.name) for field in fields(settings) if field.name in arguments}


def train(arguments: argparse.Namespace) -> None:
    from ar_sdk.networks.storage import save_network
    from ar_sdk.training.quantise import quantise
    from ar_sdk.training.trainer import Recipe, Trainer, inherited

    arguments.data = dict(arguments.data)
    config, recipe = CONFIGS[arguments.config], Recipe(**_given(arguments, Recipe))
    config = replace(inherited(config, arguments.out, recipe.start), **_given(arguments, Config))
    trainer = Trainer(config, recipe, arguments.out)
    network = trainer.train()
    if trainer.rank > 0:
        return
    weights = arguments.out / "model.safetensors"
    save_network(network, weights)
    if config.design == "fast" and config.exportable:
        quantise(weights, map(trainer.batches.__getitem__, range(CALIBRATION_BATCHES)))
    if overlaps := trainer.validate():
        (arguments.out / "held-out.json").write_text(json.dumps(overlaps, indent=1))
        print("Mean IoU on held-out pairs:", ", ".join(f"{name} {value:.3f}" for name, value in overlaps.items()))
    print(f"Wrote {weights}")


def label(arguments: argparse.Namespace) -> None:
    from tqdm import tqdm

    from ar_sdk.core.devices import choose_device
    from ar_sdk.models.hub import download
    from ar_sdk.networks.sam import Sam
    from ar_sdk.training import shots
    from ar_sdk.training.labelling import Labeller

    # Data sets keep each video's frames in a folder of one name, such as img.
    names = [path.stem if path.is_file() else "-".join(path.resolve().parts[-2:]) for path in arguments.inputs]
    if len(set(names)) < len(names):
        raise ValueError(f"Two inputs are both named {max(names, key=names.count)}: rename one of them.")
    if missing := [path for path in arguments.inputs if not path.exists()]:
        raise FileNotFoundError(f"{missing[0]} does not exist.")

    def cut(path: Path, name: str) -> shots.Shots:
        if arguments.pairs:
            return shots.from_pairs(path)
        if arguments.boxes:
            return shots.from_boxes(path, arguments.stride, arguments.frames)
        return shots.from_video(path, name, arguments.stride, arguments.frames, arguments.shots)

    device = choose_device(arguments.device)
    sam = Sam(download(f"facebook/sam2.1-hiera-{arguments.teacher}"), device, arguments.size)
    labeller = Labeller(arguments.out, sam, arguments.objects, batch=1 if device == "cpu" else SHOTS_ON_A_GPU)
    labeller.label(iter(tqdm(chain.from_iterable(map(cut, arguments.inputs, names)), unit=" shots")))
    print(f"Wrote {arguments.out}")


def fit_guard(arguments: argparse.Namespace) -> None:
    from ar_sdk.training.guard import fit_guard

    settings = (getattr(arguments, name) for name in ("data", "results", "frames", "steps", "seed", "device"))
    print(f"Wrote {fit_guard(arguments.model, *settings)}")
