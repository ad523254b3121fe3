from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
from PIL import Image

from ar_sdk.io.video import Source, VideoWriter
from tests.conftest import write_video

PICTURE = np.zeros((48, 64, 3), np.uint8)
PICTURE[:16, :16] = 255


def encode(path, codec, pixel_format, rotation=0, options=None, frames=(PICTURE,) * 3):
    with av.open(path, "w", options=options or {}) as container:
        stream = container.add_stream(codec, 25)
        context = stream.codec_context
        (context.height, context.width), context.pix_fmt = frames[0].shape[:2], pixel_format
        if rotation:
            stream.set_display_rotation(rotation)
        for pixels in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode())
    return path


@pytest.mark.parametrize("pixel_format", ["yuv420p", "yuv420p10le", "gray"])
def test_deep_and_grey_video_reads_as_rgb(tmp_path, pixel_format):
    pictures = list(Source(encode(tmp_path / "clip.mkv", "ffv1", pixel_format)))
    assert len(pictures) == 3 and np.abs(pictures[0].pixels.astype(int) - PICTURE).max() < 6


@pytest.mark.parametrize("rotation", [90, -90, 180])
def test_a_rotation_flag_is_applied_as_other_players_apply_it(tmp_path, rotation):
    path = encode(tmp_path / "phone.mp4", "libx264", "yuv420p", rotation)
    ours, theirs = next(iter(Source(path))).pixels, cv2.VideoCapture(str(path)).read()[1]
    assert ours[0, 0, 0] < 50 and ours.shape == theirs.shape and np.abs(ours.astype(int) - theirs).mean() < 3


def test_written_video_is_h264_with_the_sources_timing_at_any_size(tmp_path):
    times = [Fraction(n, 1000) for n in (0, 33, 70, 200, 215)]
    with VideoWriter(tmp_path / "out.mp4", Fraction(30)) as writer:
        for time in times:
            writer.write(np.full((47, 63, 3), (200, 60, 20), np.uint8), time)
    with av.open(tmp_path / "out.mp4") as container:
        assert ((codec := container.streams.video[0].codec_context).name, codec.pix_fmt) == ("h264", "yuv420p")
    pictures = list(Source(tmp_path / "out.mp4"))
    assert [picture.time for picture in pictures] == times
    assert pictures[0].pixels[9, 9].tolist() == pytest.approx([200, 60, 20], abs=4)


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [("a.mp4", "libx264", {"movflags": "faststart"}), ("a.mkv", "libx264", {}), ("a.avi", "mpeg4", {})],
)
def test_a_truncated_video_is_reported_after_its_frames(tmp_path, shots, name, codec, options):
    path, read = encode(tmp_path / name, codec, "yuv420p", 0, options, [shot.pixels for shot in shots]), []
    assert len(list(Source(path))) == len(shots)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    with pytest.raises(ValueError, match="truncated"):
        read.extend(Source(path))
    assert 0 < len(read) < len(shots)


def test_a_folder_as_people_have_it(tmp_path):
    folder = tmp_path / "vidéo 映像"
    (folder / "sub.png").mkdir(parents=True)
    for stray in ("notes.txt", "._é1.png", "Thumbs.db"):
        (folder / stray).write_text("stray")
    Image.fromarray(np.full((8, 8), 100 * 257, np.uint16)).save(folder / "é1.png")
    Image.new("RGB", (8, 8), (100,) * 3).save(folder / "é10.JPG")
    Image.new("RGBA", (8, 8), (100,) * 4).save(folder / "é2.PNG")
    pictures = list(Source(folder))
    assert [picture.name for picture in pictures] == ["é1", "é2", "é10"]
    assert all(np.array_equal(picture.pixels, np.full((8, 8, 3), 100)) for picture in pictures)


def test_a_camera_streams_until_it_stops(tmp_path, shots, monkeypatch):
    path, capture, read = write_video(tmp_path / "clip.mp4", shots[:3]), cv2.VideoCapture, []
    monkeypatch.setattr(cv2, "VideoCapture", lambda index: capture(str(path)))
    with pytest.raises(ValueError, match="Camera 0 stopped after 3"):
        read.extend(Source("0"))
    assert np.abs(read[0].pixels.astype(int) - shots[0].pixels).mean() < 4


def test_reading_ahead_gives_the_same_pictures_and_then_the_same_error(tmp_path):
    for index in range(3):
        Image.fromarray(PICTURE // (index + 1)).save(tmp_path / f"{index}.png")
    (tmp_path / "3.png").write_bytes(b"\x89PNG cut short")
    pictures = Source(tmp_path).read_ahead()
    assert [next(pictures).pixels.max() for _ in range(3)] == [255, 127, 85]
    with pytest.raises(ValueError, match=r"3\.png"):
        next(pictures)
