"""Downloads, against a mock Hugging Face Hub on the loopback interface."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest

from keras_nli import ConfigurationError, StorageError, zoo
from keras_nli.transformer.checkpoint import Checkpoint
from keras_nli.zoo.families import cross_encoder

REPOSITORY, COMMIT = "owner/model", "1" * 40


@pytest.fixture
def hub(roberta, tmp_path, monkeypatch):
    """A server for `roberta`, with an empty cache. `paths` logs the requests, and `status` is their status code."""
    files = {path.name: path.read_bytes() for path in roberta.directory.iterdir()} | {"tokenizer_config.json": b"{}"}
    tree = [{"type": "file", "path": name, "size": len(body), "oid": name} for name, body in files.items()]

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            path = urlsplit(self.path).path
            server.paths.append(path)
            if server.status != 200:
                body = b"{}"
            elif "/resolve/" in path:
                body = files[path.rpartition("/")[2]]
            else:
                body = json.dumps(tree if "/tree/" in path else {"id": REPOSITORY, "sha": COMMIT}).encode()
            self.send_response(server.status)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("ETag", f'"{hashlib.sha1(body).hexdigest()}"')
            self.send_header("X-Repo-Commit", COMMIT)
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

        do_HEAD = do_GET

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.paths, server.status, server.file_names = [], 200, set(files)
        endpoint = f"http://127.0.0.1:{server.server_port}"
        settings = {
            "ENDPOINT": endpoint,
            "HUGGINGFACE_CO_URL_TEMPLATE": endpoint + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
            "HF_HUB_DISABLE_TELEMETRY": True,
        }
        for name, value in settings.items():
            monkeypatch.setattr(f"huggingface_hub.constants.{name}", value)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def download_files(names):
    from huggingface_hub import hf_hub_download

    for name in names:
        hf_hub_download(REPOSITORY, name)


@pytest.mark.parametrize(
    "cached_names", [[], ["config.json"], ["tokenizer.json"], ["config.json", "tokenizer.json", "model.safetensors"]]
)
def test_partial_cache_is_completed_once(hub, cached_names):
    download_files(cached_names)
    directory = Checkpoint.resolve(REPOSITORY, include_weights=True).directory
    assert {path.name for path in directory.iterdir()} == hub.file_names
    hub.paths.clear()
    Checkpoint.resolve(REPOSITORY, include_weights=True)
    assert not hub.paths


def test_partial_cache_is_rejected_if_hub_fails(hub):
    download_files(["config.json"])
    hub.status = 403
    with pytest.raises(StorageError, match=r"cache has no model\.safetensors"):
        Checkpoint.resolve(REPOSITORY, include_weights=True)


def test_complete_cache_is_used_if_hub_fails(hub):
    download_files(hub.file_names)
    hub.status = 403
    assert Checkpoint.resolve(REPOSITORY, include_weights=True).has_tensor("classifier.out_proj.weight")


def test_default_checkpoint_is_downloaded_at_pinned_revision(hub, monkeypatch):
    monkeypatch.setattr(cross_encoder, "CHECKPOINT", REPOSITORY)
    monkeypatch.setattr(cross_encoder, "REVISION", COMMIT)
    zoo.get("cross_encoder")
    assert hub.paths
    assert all(COMMIT in path for path in hub.paths)


def test_pinned_revision_in_cache_requires_no_request(hub):
    Checkpoint.resolve(REPOSITORY, include_weights=True, revision=COMMIT)
    hub.paths.clear()
    Checkpoint.resolve(REPOSITORY, include_weights=True, revision=COMMIT)
    assert not hub.paths


def test_resolve_reports_failed_download(hub):
    hub.status = 403
    with pytest.raises(StorageError, match="could not be downloaded"):
        Checkpoint.resolve(REPOSITORY, include_weights=True)


def test_resolve_rejects_missing_directory(hub, tmp_path):
    with pytest.raises(ConfigurationError, match="existing directory"):
        Checkpoint.resolve(tmp_path / "missing", include_weights=True)
