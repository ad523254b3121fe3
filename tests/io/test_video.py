import struct
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
from PIL import Image

from ar_sdk.io.pictures import Display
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
    capture = cv2.VideoCapture(str(path))
    capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
    ours, theirs = Source(path).first.pixels, capture.read()[1]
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
    if hasattr(cv2.utils, "logging"):  # be as OpenCV 4.11 and 4.12 are
        monkeypatch.setattr(cv2, "setLogLevel", cv2.utils.logging.setLogLevel, raising=False)
        monkeypatch.delattr(cv2.utils, "logging")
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


def noise(count, height=48, width=64):
    rng = np.random.default_rng(0)
    return [cv2.resize(rng.integers(0, 256, (12, 16, 3), np.uint8), (width, height)) for _ in range(count)]


def with_matrix(path, a, b, c, d):
    """Set an MP4's display matrix, which shows the pixel x, y at ax + cy, bx + dy."""
    data = bytearray(path.read_bytes())
    struct.pack_into(">5i", data, data.index(b"tkhd") + 44, a << 16, b << 16, 0, c << 16, d << 16)
    path.write_bytes(data)
    return path


SHOWN = {
    (1, 0, 0, 1): lambda pixels: pixels,
    (-1, 0, 0, 1): np.fliplr,
    (1, 0, 0, -1): np.flipud,
    (-1, 0, 0, -1): lambda pixels: np.rot90(pixels, 2),
    (0, 1, -1, 0): lambda pixels: np.rot90(pixels, -1),
    (0, -1, 1, 0): np.rot90,
    (0, 1, 1, 0): lambda pixels: pixels.swapaxes(0, 1),
    (0, -1, -1, 0): lambda pixels: np.rot90(pixels, 2).swapaxes(0, 1),
}


@pytest.mark.parametrize("pixel_format", ["yuv420p", "yuv420p10le"])
def test_every_turn_and_mirror_is_shown_as_flagged_whole_or_in_parts(tmp_path, pixel_format):
    path = encode(tmp_path / "clip.mp4", "libx264", pixel_format, frames=noise(1, 726, 1118))
    with av.open(path) as container:
        stored = next(container.decode(video=0)).to_ndarray(format="rgb24")
    rng = np.random.default_rng(1)
    for matrix, show in SHOWN.items():
        (picture,), shown = Source(with_matrix(path, *matrix)), show(stored)
        (width, height), side = picture.frame.size, 75
        for x, y in [(0, 0), (width - side, height - side), *rng.integers(0, 600, (3, 2)).tolist()]:
            part = picture.frame.region(x, y, x + side, y + side).astype(int)
            assert np.abs(part - shown[y : y + side, x : x + side]).max() <= (0 if pixel_format == "yuv420p" else 8)
        assert np.array_equal(picture.pixels, shown)


@pytest.mark.parametrize(("name", "codec"), [("a.mkv", "libx264"), ("a.mkv", "mjpeg"), ("a.mp4", "libx264")])
def test_a_cover_picture_is_passed_over(tmp_path, name, codec):
    with av.open(tmp_path / name, "w") as container:
        streams = [container.add_stream("mjpeg", 25), container.add_stream(codec, 25)]
        streams[0].disposition = av.stream.Disposition.default
        for stream in streams:
            context = stream.codec_context
            context.width, context.height, context.pix_fmt = 64, 48, "yuvj420p"
        for stream, count in zip(streams, (1, 9), strict=True):
            for pixels in [*noise(count), None]:
                container.mux(stream.encode(pixels if pixels is None else av.VideoFrame.from_ndarray(pixels, "rgb24")))
    assert len(list(Source(tmp_path / name))) == 9


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts", "a.mov"])
def test_whole_video_of_a_variable_rate_is_read_to_its_end(tmp_path, name):
    rng = np.random.default_rng(2)
    for _ in range(4):
        with av.open(tmp_path / name, "w") as container:
            stream = container.add_stream("libx264", 30, {"x264-params": "bframes=3:b-adapt=0:scenecut=0"})
            stream.codec_context.width, stream.codec_context.height, stream.codec_context.time_base = (
                64,
                48,
                Fraction(1, 1000),
            )
            for pixels, time in zip(noise(30), rng.choice([33, 33, 33, 16, 500], 30).cumsum().tolist(), strict=True):
                frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
                frame.pts = time
                container.mux(stream.encode(frame))
            container.mux(stream.encode())
        assert len(list(Source(tmp_path / name))) == 30


@pytest.mark.parametrize("name", ["a.ts", "a.mkv", "a.mp4"])
def test_frames_do_not_vanish_from_the_middle_without_a_word(tmp_path, caplog, name):
    path, read = encode(tmp_path / name, "libx264", "yuv420p", frames=noise(90)), []
    data = bytearray(path.read_bytes())
    start, size = len(data) // 188 // 3 * 188, len(data) // 188 // 10 * 188
    data[start : start + size] = b"" if name == "a.ts" else bytes(size)
    path.write_bytes(data)
    try:
        read.extend(Source(path))
    except ValueError as error:
        message = str(error)
    else:
        message = caplog.text
    assert 20 < len(read) < 90 and name in message and ("after frame" in message or "should last" in message)


@pytest.mark.parametrize("rotation", [0, 90])
def test_pixel_shape_and_hdr_colours_are_read_and_written(tmp_path, rotation):
    with av.open(tmp_path / "in.mp4", "w") as container:
        stream = container.add_stream("libx264", 25)
        codec = stream.codec_context
        codec.width, codec.height, codec.pix_fmt, codec.sample_aspect_ratio = 64, 48, "yuv420p10le", Fraction(4, 3)
        codec.color_primaries, codec.color_trc, codec.colorspace = 9, 18, 1
        stream.set_display_rotation(rotation)
        frame = av.VideoFrame.from_ndarray(np.full((48, 64, 3), (200, 60, 20), np.uint8), "rgb24")
        container.mux(stream.encode(frame.reformat(format="yuv420p10le", dst_colorspace=1)) + stream.encode())
    (picture,) = Source(tmp_path / "in.mp4")
    assert picture.display == Display(Fraction(3, 4) if rotation else Fraction(4, 3), 9, 18)
    with VideoWriter(tmp_path / "out.mp4", Fraction(25), picture.display) as writer:
        writer.write(picture.pixels, picture.time)
    (again,) = Source(tmp_path / "out.mp4")
    assert again.display == picture.display and again.pixels[9, 9].tolist() == pytest.approx([200, 60, 20], abs=5)


@pytest.mark.parametrize("video", [True, False])
def test_a_span_keeps_the_sources_numbers(tmp_path, video):
    for index, pixels in enumerate(frames := noise(6)):
        Image.fromarray(pixels).save(tmp_path / f"{index:05d}.png")
    location = encode(tmp_path / "a.mkv", "ffv1", "bgr0", frames=frames) if video else tmp_path
    source = Source(location, 2, 5)
    assert source.size == (64, 48) and source.names() == {"00002", "00003", "00004"}
    assert [picture.number for picture in source] == [2, 3, 4]
    assert all(np.array_equal(picture.pixels, frames[picture.number]) for picture in source)
    with pytest.raises(ValueError, match="ends before frame 7"):
        list(Source(location, 6))


@pytest.mark.parametrize(("pixel_format", "low"), [("gray16le", 7000), ("gray12le", 1000)])
def test_a_sensors_narrow_band_in_a_video_is_not_flattened(tmp_path, pixel_format, low):
    grey = noise(1)[0][..., 0]
    with av.open(tmp_path / "a.mkv", "w") as container:
        stream = container.add_stream("ffv1", 25)
        context = stream.codec_context
        context.width, context.height, context.pix_fmt = 64, 48, pixel_format
        frame = av.VideoFrame.from_ndarray(low + 2 * grey.astype(np.uint16), pixel_format)
        container.mux(stream.encode(frame) + stream.encode())
    (picture,) = Source(tmp_path / "a.mkv")
    assert np.abs(picture.pixels[..., 1] - cv2.normalize(grey, None, 0, 255, cv2.NORM_MINMAX).astype(int)).max() <= 2


def test_images_of_several_sizes_make_one_video(tmp_path):
    with VideoWriter(tmp_path / "out.mp4", Fraction(30)) as writer:
        for index, size in enumerate([(48, 64), (31, 99)]):
            writer.write(np.full((*size, 3), (200, 60, 20), np.uint8), Fraction(index, 30))
    _, second = Source(tmp_path / "out.mp4")
    assert second.frame.size == (64, 48) and second.pixels[9, 9].tolist() == pytest.approx([200, 60, 20], abs=4)
