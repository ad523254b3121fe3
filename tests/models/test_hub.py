import hashlib
import os
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from huggingface_hub import constants

from ar_sdk.models import hub

NAME = "facebook/sam2.1-hiera-tiny"


@pytest.fixture
def requests(tmp_path, monkeypatch):
    """The path and user agent of each request to a local stand-in for the Hub, from a client with telemetry on."""
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            seen.append((self.path, self.headers["User-Agent"]))
            self.send_response(200)
            self.send_header("X-Repo-Commit", hub.REVISIONS[NAME])
            self.send_header("ETag", hashlib.sha256(self.path.encode()).hexdigest())
            self.send_header("Content-Length", "2")
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(b"{}")

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        address = f"http://127.0.0.1:{server.server_port}"
        for name, value in {
            "ENDPOINT": address,
            "HUGGINGFACE_CO_URL_TEMPLATE": address + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path),
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
            "HF_HUB_DISABLE_TELEMETRY": False,
        }.items():
            monkeypatch.setattr(constants, name, value)
        yield seen
        server.shutdown()


def test_a_download_asks_for_the_files_alone_and_leaves_the_callers_settings(requests):
    environment = dict(os.environ)
    assert (hub.download(NAME) / "config.json").read_text() == "{}"
    assert {path.rpartition("/")[2] for path, _ in requests} == set(hub.FILES)
    assert not any("torch" in agent for _, agent in requests)
    assert not constants.HF_HUB_DISABLE_TELEMETRY and os.environ == environment


def test_a_cached_model_needs_no_request(requests):
    folder = hub.download(NAME)
    requests.clear()
    assert hub.download(NAME) == folder and not requests
