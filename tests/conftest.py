import os
import runpy
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # some tests import ONNX Runtime themselves
os.environ["NUMBA_DISABLE_JIT"] = "1"  # compiling vot-toolkit is slow, and this cannot change once numba is imported

from ar_sdk.cli.main import main
from ar_sdk.datasets import synthetic
from ar_sdk.io.masks import write_mask

ROOT = Path(__file__).parents[1]


def pytest_ignore_collect(collection_path, config):
    """`-m cuda` imports only the files that have such tests, so that it needs none of the others' packages."""
    if config.option.markexpr == "cuda" and collection_path.suffix == ".py":
        return b"mark.cuda" not in collection_path.read_bytes()
    return None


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
    from ar_sdk.io.video import DEFAULT_RATE, VideoWriter  # the CUDA tests run without PyAV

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


def bgr(shot):
    return cv2.cvtColor(shot.pixels, cv2.COLOR_RGB2BGR)


def write_got10k(root, shots, subset="val", labelled=None):
    folder = write_frames(root / subset / f"GOT-10k_{subset.title()}_000001", shots)
    write_boxes(folder / "groundtruth.txt", [shot.box for shot in shots[:labelled]])
    for name, value in (("cover", 8), ("absence", 0), ("cut_by_image", 0)):
        (folder / f"{name}.label").write_text(f"{value}\n" * len(shots))
    (folder / "meta_info.ini").write_text("[METAINFO]\nresolution: (854, 480)")
    (folder.parent / "list.txt").write_text(folder.name)
    return root


def example(name, monkeypatch, capsys, *arguments):
    monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
    runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
    return capsys.readouterr().out.splitlines()


@pytest.fixture
def box(shots):
    return ",".join(map(str, shots[0].box))


def follow(refiner, shots, convert=lambda pixels: pixels):
    refiner.initialize(convert(shots[0].pixels), shots[0].box)
    return np.array([refiner.refine(convert(shot.pixels), loose(shot.box)) for shot in shots])


def lasot(root, shots):
    write_boxes(write_frames(root / "fish/fish-1/img", shots).parent / "groundtruth.txt", [shot.box for shot in shots])


def youtube_vos(root, shots, name="a"):
    write_frames(root / "JPEGImages" / name, shots)
    (root / "Annotations" / name).mkdir(parents=True)
    for index, shot in enumerate(shots):
        write_mask(root / "Annotations" / name / f"{index:05d}.png", 2 * shot.mask)


def truth(shots):
    return [shot.box for shot in shots]


def otb(root, shots, name="Fish"):
    write_boxes(write_frames(root / name / "img", shots).parent / "groundtruth_rect.txt", truth(shots))


def trackingnet(root, shots, labelled=None):
    write_frames(root / "TEST/frames/fish_0", shots, "{}.jpg")
    write_boxes(root / "TEST/anno/fish_0.txt", truth(shots[:labelled]))


def run(tracker, shots):
    tracker.initialize(shots[0].pixels, shots[0].box)
    return [tracker.track(shot.pixels) for shot in shots]
