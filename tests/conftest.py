import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # some tests import ONNX Runtime themselves

from ar_sdk import synthetic
from ar_sdk.cli.main import main
from ar_sdk.io.video import DEFAULT_RATE, VideoWriter

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="session")
def shots():
    return list(synthetic.clip(24))


@pytest.fixture(scope="session")
def shared():
    if not (folder := ROOT.parent / "shared").is_dir():
        pytest.skip("the evaluation clips are not beside this checkout")
    return folder


def write_frames(folder, shots, name="{:05d}.jpg"):
    folder.mkdir(parents=True, exist_ok=True)
    for index, shot in enumerate(shots):
        Image.fromarray(shot.pixels).save(folder / name.format(index), quality=95)
    return folder


def write_video(path, shots):
    with VideoWriter(path, DEFAULT_RATE) as writer:
        for index, shot in enumerate(shots):
            writer.write(shot.pixels, index / DEFAULT_RATE)
    return path


def write_boxes(path, boxes):
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savetxt(path, boxes, "%g", ",")
    return path


def loose(box):
    """A tracker's kind of error: shifted, too wide and too short."""
    return box._replace(x=box.x + 0.1 * box.w, y=box.y - 0.1 * box.h, w=1.25 * box.w, h=0.9 * box.h)


def mean_iou(boxes, shots):
    return float(np.mean([shot.box.iou(shot.box._make(box)) for box, shot in zip(boxes, shots, strict=True)]))


@pytest.fixture(scope="session")
def frames(tmp_path_factory, shots):
    return write_frames(tmp_path_factory.mktemp("frames"), shots[:8])


@pytest.fixture
def cli(capsys):
    """Runs a command, and returns its status and all that it printed."""

    def run(*words):
        status = main([str(word) for word in words])
        return status, "".join(capsys.readouterr())

    return run
