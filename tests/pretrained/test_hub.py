"""Pretrained files, from a mock hub or from VCTOOL_WEIGHTS."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from vctool.errors import VctoolError
from vctool.pretrained.hub import REVISIONS, fetch_model_file
from vctool.pretrained.recogniser import Recogniser
from vctool.pretrained.whisper import Encoder

TINY = "openai/whisper-tiny"
CONTENT = {"d_model": 384}
LOAD_SCRIPT = f"""
import json, sys
from vctool.errors import VctoolError
from vctool.pretrained.hub import load_model_file
try:
    print(json.dumps(load_model_file({TINY!r}, "config.json", lambda path: json.loads(path.read_bytes()))))
except VctoolError as error:
    print(error)
"""


class PinnedRevisionHandler(BaseHTTPRequestHandler):
    body = json.dumps(CONTENT).encode()

    def do_HEAD(self):
        self.send_response(200 if self.path == f"/{TINY}/resolve/{REVISIONS[TINY]}/config.json" else 404)
        self.send_header("X-Repo-Commit", REVISIONS[TINY])
        self.send_header("ETag", hashlib.sha256(self.body).hexdigest())
        self.send_header("Content-Length", str(len(self.body)))
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(self.body)


@pytest.fixture
def hub_environment(tmp_path):
    with HTTPServer(("127.0.0.1", 0), PinnedRevisionHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield {key: value for key, value in os.environ.items() if not key.startswith(("HF_", "VCTOOL_"))} | {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(tmp_path),
            "NO_PROXY": "127.0.0.1",
        }
        server.shutdown()


def load_config(environment):
    return subprocess.check_output([sys.executable, "-c", LOAD_SCRIPT], env=environment, text=True)


def test_pinned_revision_downloads_with_timeouts_that_overflow_epoll(hub_environment):
    timeouts = {"HF_HUB_ETAG_TIMEOUT": "1500000000", "HF_HUB_DOWNLOAD_TIMEOUT": "1500000000"}
    assert json.loads(load_config(hub_environment | timeouts)) == CONTENT


def test_deleting_the_file_named_in_the_error_repairs_the_cache(hub_environment, tmp_path):
    load_config(hub_environment)
    next(tmp_path.rglob("config.json")).write_text("{")
    damaged_path, _ = load_config(hub_environment).split(": damaged")
    Path(damaged_path).unlink()
    assert json.loads(load_config(hub_environment)) == CONTENT


def test_flat_weights_directory_serves_only_the_model_that_it_contains(tmp_path, monkeypatch):
    for name in ("model.safetensors", "generation_config.json", "tokenizer.json"):
        (tmp_path / name).symlink_to(fetch_model_file(TINY, name))
    monkeypatch.setenv("VCTOOL_WEIGHTS", str(tmp_path))
    assert Encoder(TINY, (1,)).positions.shape == (1500, 384)
    with pytest.raises(VctoolError, match="not the weights of openai/whisper-base"):
        Encoder("openai/whisper-base", (3, 4))
    with pytest.raises(VctoolError, match="not the weights of openai/whisper-medium"):
        Recogniser("medium")


def test_unpinned_repository_is_rejected():
    with pytest.raises(VctoolError, match="unknown pretrained model example/model"):
        fetch_model_file("example/model", "model.safetensors")
