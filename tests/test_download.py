"""MIND by name, from a stand-in for Hugging Face on loopback."""

import hashlib
import io
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import constants
from logs import BEHAVIORS, NEWS

import recbole_mindsim as rm


def zipped(behaviors):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr("behaviors.tsv", "\n".join(behaviors))
        archive.writestr("news.tsv", "\n".join(NEWS))
    return content.getvalue()


@pytest.fixture
def requests(monkeypatch):
    """The paths that the server was asked for."""
    files = {"MINDdemo_train.zip": zipped(BEHAVIORS[:2]), "MINDdemo_dev.zip": zipped(BEHAVIORS[2:])}
    asked = []

    class Hub(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            body = files.get(self.path.removeprefix("/datasets/Recommenders/MIND/resolve/main/"), b"")
            self.send_response(200 if body else 404)
            self.send_header("Content-Length", len(body))
            self.send_header("ETag", hashlib.sha256(body).hexdigest())
            self.send_header("X-Repo-Commit", "0" * 40)
            self.end_headers()
            self.wfile.write(body * (self.command == "GET"))

        do_HEAD = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        yield asked
        server.shutdown()


def test_mind_is_downloaded_once_and_only_after_the_licence_is_accepted(requests, tmp_path):
    with pytest.raises(rm.InputError, match="--accept_mind_license=true"):
        rm.convert("MINDdemo", tmp_path / "a", cache_dir=tmp_path)
    assert not requests
    first = rm.convert("MINDdemo", tmp_path / "a", cache_dir=tmp_path, accept_mind_license=True)
    assert (first["dataset"], first["impressions"]) == ("MINDdemo", 3)
    requests.clear()
    assert rm.convert("minddemo", tmp_path / "b", cache_dir=tmp_path)["impressions"] == 3 and not requests


def test_a_failed_download_says_where_to_get_the_zips_and_where_to_put_them(requests, tmp_path):
    with pytest.raises(rm.InputError, match=r"MINDsmall_dev\.zip from .*Recommenders/MIND") as caught:
        rm.convert("MINDsmall", tmp_path / "a", cache_dir=tmp_path, accept_mind_license=True)
    assert str(tmp_path / "downloads" / "MINDsmall") in str(caught.value) and requests
