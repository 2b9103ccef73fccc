"""Downloads from a fake Hugging Face server on loopback."""

import json
import os
import subprocess
import sys
from hashlib import sha1
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from urllib.parse import urlsplit

import pytest

MODEL, COMMIT = "example/tiny", "a" * 40


class HubHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, urlsplit(self.path).path
        hub.request_count += 1
        name = path.rpartition("/")[2]
        if path.startswith(f"/api/models/{MODEL}/tree/"):
            entries = [
                {"type": "file", "path": name, "size": len(body), "oid": sha1(body).hexdigest()}
                for name, body in hub.files.items()
            ]
            status, body = 200, json.dumps(entries).encode()
        elif name in hub.files and name not in hub.failing_files:
            status, body = 200, hub.files[name]
        else:
            status, body = 403, b""
        self.send_response(status)
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("ETag", sha1(body).hexdigest())
        self.send_header("Content-Length", len(body))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET  # noqa: N815

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tiny_encoder_directory):
    """Serve the tiny encoder as MODEL. Requests for the names in `failing_files` get HTTP 403."""
    with ThreadingHTTPServer(("127.0.0.1", 0), HubHandler) as server:
        server.files = {file.name: file.read_bytes() for file in tiny_encoder_directory.iterdir()}
        server.failing_files, server.request_count = set(), 0
        Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def encode_in_subprocess(hub, directory):
    """Encode one text with MODEL from `hub`, and print the shape of the result.

    A subprocess is required because huggingface_hub reads its environment variables on import.
    """
    variables = {
        "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
        "HF_HUB_CACHE": str(directory / "hub"),
        "HF_HUB_OFFLINE": "0",
        # A new directory after any request, so that a cached ONNX graph cannot hide a missing file.
        "XDG_CACHE_HOME": str(directory / f"graphs-{hub.request_count}"),
    }
    code = (
        "from softabsa.encoding.inference import encode_texts;"
        f"print(encode_texts({MODEL!r}, ['slow']).shape)"
    )
    return subprocess.run(
        [sys.executable, "-c", code], env=os.environ | variables, capture_output=True, text=True
    )


@pytest.mark.parametrize("failing_file", ["tokenizer.json", "model.safetensors"])
def test_fetch_model_completes_an_interrupted_download(hub, tmp_path, failing_file):
    hub.failing_files = {failing_file}
    assert f"Cannot download the model {MODEL!r}" in encode_in_subprocess(hub, tmp_path).stderr
    assert not list(tmp_path.glob(f"hub/*/snapshots/*/{failing_file}"))

    hub.failing_files = set()
    retry = encode_in_subprocess(hub, tmp_path)
    assert (retry.stdout, retry.stderr) == ("(1, 24)\n", "")

    request_count = hub.request_count
    assert encode_in_subprocess(hub, tmp_path).stdout == "(1, 24)\n"
    assert hub.request_count == request_count
