"""Pipes, and a server of our own on the loopback address."""

import os
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer

import av
import cv2
import numpy as np
import pytest

from ar_sdk.io.video import Source

FRAMES = [np.full((48, 64, 3), 6 * index, np.uint8) for index in range(40)]


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    path = tmp_path_factory.mktemp("stream") / "clip.ts"
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", 200)
        stream.codec_context.width, stream.codec_context.height = 64, 48
        for pixels in FRAMES:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode())
    return path


@pytest.fixture
def serve(monkeypatch):
    """Serves one request with these bytes, and with `stall` then goes silent."""
    monkeypatch.delenv("http_proxy", raising=False)
    over = threading.Event()

    def start(body, headers, stall=False):
        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                self.send_response_only(200)
                for header in headers.items():
                    self.send_header(*header)
                self.end_headers()
                with suppress(OSError):
                    self.wfile.write(body)
                over.wait(60 * stall)

        def answer():
            with server:
                server.handle_request()

        server = HTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=answer, daemon=True).start()
        return f"http://user:secret@127.0.0.1:{server.server_port}/clip?token=secret"

    yield start
    over.set()


def numbers_read_slowly(source):
    """The reader is left to itself for longer than the clip lasts."""
    numbers = []
    for picture in source:
        assert abs(picture.pixels.mean() - 6 * picture.number) < 3
        time.sleep(0 if numbers else 0.8)
        numbers.append(picture.number)
    return numbers


def test_a_recording_over_http_loses_no_frame(serve, recording):
    body = recording.read_bytes()
    assert numbers_read_slowly(Source(serve(body, {"Content-Length": len(body)}))) == list(range(40))


def test_a_live_stream_drops_frames_for_a_slow_reader_but_never_the_first_or_last(serve, recording):
    numbers = numbers_read_slowly(Source(serve(recording.read_bytes(), {})))
    assert numbers[0] == 0 and numbers[-1] == 39 and len(numbers) < 40 and numbers == sorted(numbers)


def test_an_ip_cameras_jpegs_are_timed_as_they_arrive(serve):
    jpegs = [cv2.imencode(".jpg", pixels)[1].tobytes() for pixels in FRAMES]
    part = b"--f\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%s\r\n"
    body = b"".join(part % (len(jpeg), jpeg) for jpeg in jpegs)
    numbers = numbers_read_slowly(Source(serve(body, {"Content-Type": "multipart/x-mixed-replace;boundary=f"})))
    assert numbers[0] == 0 and numbers[-1] == 39 and len(numbers) < 40


@pytest.mark.parametrize(
    ("body", "stall", "words"), [(b"", True, "no frame for 0.3 s"), (b"junk", False, "not a video")]
)
def test_a_failed_stream_is_named_without_its_password(serve, body, stall, words):
    with pytest.raises((TimeoutError, ValueError), match=words) as caught:
        list(Source(serve(body, {}, stall), timeout=0.3 if stall else 15))
    assert "127.0.0.1" in str(caught.value) and "secret" not in str(caught.value)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="this system has no named pipes")
def test_a_named_pipe_is_read_whole_and_a_silent_one_times_out(tmp_path, recording):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=(recording.read_bytes(),), daemon=True).start()
    source = Source(pipe)
    assert source.once and source.size == (64, 48) and numbers_read_slowly(source) == list(range(40))
    with pytest.raises(TimeoutError, match="no frame"):
        list(Source(pipe, timeout=0.1))
    pipe.write_bytes(b"")


def test_a_dash_is_standard_input(recording):
    saved = os.dup(0)
    try:
        with recording.open("rb") as file:
            os.dup2(file.fileno(), 0)
        assert len(list(Source("-"))) == 40
    finally:
        os.dup2(saved, 0)
        os.close(saved)
