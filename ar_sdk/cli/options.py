"""Options and argument types that several commands share."""

import argparse
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, get_args

from ar_sdk.adapters.wrapping import TRACKERS, create
from ar_sdk.core.boxes import Box
from ar_sdk.engines.loading import Runtime
from ar_sdk.formats.annotations import AnnotationFile
from ar_sdk.formats.columns import Layout
from ar_sdk.formats.reading import read_annotations
from ar_sdk.io.video import Source
from ar_sdk.models.registry import DEFAULT_MODEL, MODELS
from ar_sdk.refinement.mixer import Trust
from ar_sdk.refinement.refiner import Refiner
from ar_sdk.trackers.base import Tracking

if TYPE_CHECKING:
    Commands: TypeAlias = argparse._SubParsersAction[argparse.ArgumentParser]
else:
    Commands = Any


def box(text: str) -> Box:
    try:
        return Box(*map(float, re.split(r"[,;\s]+", text.strip(" ()[]"))))
    except (TypeError, ValueError):
        raise argparse.ArgumentTypeError(f"{text.strip()!r} is not x,y,w,h in pixels, such as 10,20,64,48") from None


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 up")
    return int(text)


def tracker(text: str) -> str:
    if ":" in text:  # the module is usually a file in the current folder
        sys.path.append(str(Path.cwd()))
    return text


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", default="auto", help="auto (the default), cpu, cuda or cuda:N")


def add_model(parser: argparse.ArgumentParser, trust: bool = True) -> None:
    parser.add_argument(
        "--model", default=DEFAULT_MODEL, help=f"{', '.join(MODELS)} or a weight file (default: {DEFAULT_MODEL})"
    )
    if trust:
        parser.add_argument(
            "--trust",
            choices=get_args(Trust),
            default="auto",
            help="how far the coarse boxes are trusted at the start: low for a rough tracker, high for a strong one",
        )
    add_device(parser)
    parser.add_argument("--threads", type=positive, help="CPU threads (default: one for each core, up to 4)")
    parser.add_argument(
        "--runtime",
        choices=get_args(Runtime),
        default="auto",
        help="auto is the fastest; onnx and torch are float32 on a CPU",
    )


def model_settings(arguments: argparse.Namespace) -> dict[str, Any]:
    """The refiner's arguments, from the options that `add_model` adds."""
    names = "model", "trust", "device", "threads", "runtime"
    return {name: getattr(arguments, name) for name in names if name in arguments}


def add_input(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "input", metavar="INPUT", help="a video, a folder of images, a URL, a camera's number, or - for standard input"
    )


def add_boxes(parser: argparse.ArgumentParser, help: str, required: bool = True) -> None:
    parser.add_argument("--boxes", type=Path, required=required, metavar="FILE", help=help)
    parser.add_argument(
        "--format", choices=get_args(Layout), help="what a text file's numbers are, if the file does not show it"
    )
    parser.add_argument(
        "--first-frame",
        type=int,
        metavar="N",
        help="a text file's number for the video's first frame (default: 0 if it has a frame 0, and else 1)",
    )


def read_boxes(arguments: argparse.Namespace, source: Source) -> AnnotationFile:
    """From the options that `add_boxes` adds."""
    return read_annotations(arguments.boxes, source, arguments.format, arguments.first_frame)


def add_pictures(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--video", type=Path, help="also write an H.264 video with the boxes drawn")
    parser.add_argument("--masks", type=Path, metavar="DIR", help="also write an indexed PNG mask for each frame")


def add_tracker(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--tracker", type=tracker, default="follow", help=f"{', '.join(TRACKERS)} or module:function (default: follow)"
    )
    parser.add_argument(
        "--tracker-weights", type=Path, help="rt-mdnet.pth, or the folder of nano's or vit's ONNX files"
    )
    parser.add_argument(
        "--no-feedback", action="store_true", help="refine the output, and leave the tracker's state alone"
    )


def make_tracker(arguments: argparse.Namespace, refine: bool = True) -> Tracking:
    """From the options that `add_tracker` and `add_model` add."""
    refiner = Refiner(**model_settings(arguments)) if refine else None
    return create(arguments.tracker, refiner, not arguments.no_feedback, arguments.tracker_weights, arguments.device)
