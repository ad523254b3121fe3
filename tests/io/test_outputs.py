import os
import re
import shutil
import signal
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from ar_sdk.io.atomic import replacing
from ar_sdk.io.outputs import Outputs
from ar_sdk.io.video import DEFAULT_RATE, ENCODING_FRAMES, Source, VideoWriter
from tests.conftest import write_frames, write_video

MASK = np.ones((4, 4), np.uint8)


def run(source, text=None, video=None, masks=None, fail_at=None):
    with Outputs(source, text, video, masks) as outputs:
        for picture in source:
            if picture.number == fail_at:
                raise KeyboardInterrupt
            if masks:
                outputs.masks.write(picture.name, MASK)
            if video:
                outputs.video.write(np.random.default_rng(outputs.frames).integers(0, 256, (48, 64, 3), "u1"), picture)
            if text:
                outputs.text.write(f"{picture.number}\n")
            outputs.frames += 1


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(params=["images", "video"])
def clip(request, tmp_path_factory, shots):
    def make(count):
        folder = tmp_path_factory.mktemp("clip")
        small = [shot._replace(pixels=shot.pixels[:48, :64]) for shot in shots[:count]]
        return Source(
            write_frames(folder, small) if request.param == "images" else write_video(folder / "a.mkv", small)
        )

    return make


def test_masks_are_replaced_by_name_and_nothing_else_is_touched(tmp_path, clip):
    run(clip(2), masks=tmp_path)
    (tmp_path / "partial-masks").mkdir()
    for name in ("partial-masks/00000.png", "legend.png", "notes.txt"):
        (tmp_path / name).write_text("mine")
    before = contents(tmp_path)
    run(clip(3), masks=tmp_path)
    assert contents(tmp_path) == before | {tmp_path / "00002.png": before[tmp_path / "00000.png"]}


@pytest.mark.parametrize("stray", ["a longer run", "a renamed copy", "another tool's"])
def test_masks_that_would_be_mixed_or_lost_are_refused_before_starting(tmp_path, clip, stray):
    run(clip(3 if stray == "a longer run" else 2), masks=tmp_path)
    if stray == "a renamed copy":
        shutil.copy(tmp_path / "00000.png", tmp_path / "best.png")
    if stray == "another tool's":
        (tmp_path / "00001.png").write_text("an annotation")
    before = contents(tmp_path)
    with pytest.raises(FileExistsError, match="another folder"):
        run(clip(2), tmp_path / "out.txt", masks=tmp_path)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("fail_at", [None, 0, 2])
def test_an_earlier_partial_output_survives_any_run(tmp_path, frames, fail_at):
    places = tmp_path / "out.txt", tmp_path / "out.mp4", tmp_path / "masks"
    run(Source(frames), *places)
    with pytest.raises(KeyboardInterrupt):
        run(Source(frames), *places, fail_at=3)
    partial = {path: data for path, data in contents(tmp_path).items() if "partial" in str(path.relative_to(tmp_path))}
    try:
        run(Source(frames), *places, fail_at=fail_at)
    except KeyboardInterrupt as error:
        assert ("out.partial-2.txt" in "".join(getattr(error, "__notes__", ""))) == (fail_at == 2)
    assert len(partial) == 5 and partial.items() <= contents(tmp_path).items()


@pytest.mark.skipif(os.name != "posix", reason="permissions and /dev/fd are POSIX's")
def test_a_private_file_stays_private_and_an_appended_one_keeps_its_lines(tmp_path, frames):
    source, text, video = Source(frames, stop=2), tmp_path / "out.txt", tmp_path / "out.mp4"
    run(source, text, video, tmp_path / "masks")
    for path in (private := [text, video, tmp_path / "masks/00000.png"]):
        path.chmod(0o600)
    run(source, text, video, tmp_path / "masks")
    with replacing(text) as temporary:
        temporary.write_text("earlier\n")
    assert [path.stat().st_mode & 0o777 for path in private] == [0o600] * 3
    with text.open("a") as file:
        run(source, Path(f"/dev/fd/{file.fileno()}"))
        with replacing(Path(f"/dev/fd/{file.fileno()}")) as temporary:
            temporary.write_text("later\n")
    assert text.read_text() == "earlier\n0\n1\nlater\n"


@pytest.mark.parametrize("name", ["-", "/dev/stdout"])
def test_standard_output(frames, capfd, name):
    run(Source(frames, stop=2), Path(name))
    assert capfd.readouterr().out == "0\n1\n"


@contextmanager
def disk_full_at(size):
    resource = pytest.importorskip("resource")
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


def playable(path):
    read = []
    try:
        read.extend(Source(path))
    except ValueError as error:
        assert "truncated" in str(error)
    return len(read)


@pytest.mark.parametrize("name", ["out.mp4", "out.mkv"])
def test_what_a_full_disk_is_said_to_hold_is_there(tmp_path, clip, name):
    source = clip(24)
    with pytest.raises(OSError) as caught, disk_full_at(15_000):
        run(source, tmp_path / "out.txt", tmp_path / name)
    notes = " ".join(caught.value.__notes__)
    in_video, in_text = (int(re.search(rf"(\d+) [a-z ]+ in [^ ]*( [^ ]*)?{each}", notes)[1]) for each in (name, "txt"))
    assert 0 < in_video <= playable(tmp_path / name) and in_text == len((tmp_path / "out.txt").read_text().split())


def test_a_whole_file_that_did_not_fit_is_not_claimed(tmp_path, frames):
    with pytest.raises(OSError) as caught, disk_full_at(5), Outputs(Source(frames), tmp_path / "a", None, None) as out:
        out.frames = 8
        out.text.write("more than fits")
    assert not hasattr(caught.value, "__notes__") and not contents(tmp_path)


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".mov"])
def test_a_video_that_is_never_closed_plays(tmp_path, shots, suffix):
    source = Source(write_video(tmp_path / "in.mp4", [shot._replace(pixels=shot.pixels[:48, :64]) for shot in shots]))
    with VideoWriter(tmp_path / f"out{suffix}", source.rate) as writer:
        for picture in source:
            writer.write(picture.pixels, picture.time)
        shutil.copy(tmp_path / f"out{suffix}", killed := tmp_path / f"killed{suffix}")
    assert playable(killed) >= 12


def test_a_large_video_loses_a_few_frames_if_it_is_never_closed_and_none_if_it_is(tmp_path):
    with VideoWriter(tmp_path / "out.mp4", DEFAULT_RATE) as writer:
        for index in range(20):
            writer.write(np.full((1080, 1920, 3), 10 * index, np.uint8), index / DEFAULT_RATE)
        shutil.copy(tmp_path / "out.mp4", killed := tmp_path / "killed.mp4")
    assert playable(killed) >= 20 - ENCODING_FRAMES - 2
    assert [round(picture.pixels.mean() / 10) for picture in Source(tmp_path / "out.mp4")] == list(range(20))
