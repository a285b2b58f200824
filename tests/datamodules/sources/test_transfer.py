"""Retrying, resuming and validating downloads, against a loopback server."""

import hashlib
import io
import random
import subprocess
import sys
import threading
import time
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from datamodules.errors import DataError
from datamodules.sources import transfer
from datamodules.sources.archives import Remote, Source

HTML_PAGE = b"<html><body>Service unavailable</body></html>"
PAYLOAD_SIZE, TRUNCATION_OFFSET = 2**21, 3 * 2**19


def create_payload(seed=0):
    return random.Random(seed).randbytes(PAYLOAD_SIZE)


def create_archive(seed=0):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("payload.bin", create_payload(seed))
    return buffer.getvalue()


class RangeHandler(BaseHTTPRequestHandler):
    """Consumes one of `server.faults` per request: a status code, "drop" or "stall"."""

    def do_GET(self):
        server = self.server
        offset = int(self.headers.get("Range", "bytes=0-")[6:-1])
        server.requested_offsets.append(offset)
        fault = server.faults.pop(0) if server.faults else None
        if isinstance(fault, int):
            return self.send_error(fault)
        content = server.content
        etag = f'"{hashlib.md5(content).hexdigest()}"'
        is_partial = server.supports_range and self.headers.get("If-Range", etag) == etag
        body = content[offset:] if is_partial else content
        self.send_response(206 if is_partial else 200)
        self.send_header("Content-Length", str(len(body)))
        if is_partial:
            self.send_header("Content-Range", f"bytes {offset}-{len(content) - 1}/{len(content)}")
        if server.sends_etag:
            self.send_header("ETag", etag)
        self.end_headers()
        self.wfile.write(
            body[: max(0, TRUNCATION_OFFSET - len(content) + len(body))] if fault else body
        )
        if fault == "stall":
            self.rfile.read()  # Returns when the client disconnects.

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("HEADWAY_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(transfer.REQUEST_RETRY, "backoff_factor", 0)
    with ThreadingHTTPServer(("127.0.0.1", 0), RangeHandler) as server:
        server.content, server.faults, server.requested_offsets = create_archive(), [], []
        server.supports_range = server.sends_etag = True
        server.url = f"http://127.0.0.1:{server.server_port}/set.zip"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture
def data_directory(tmp_path):
    (directory := tmp_path / "home/datasets/set").mkdir(parents=True)
    return directory


def load_payload(server, root=None, md5=None):
    source = Source("set", ["payload.bin"], [Remote(server.url, md5)])
    return (source.resolve_directory(root) / "payload.bin").read_bytes()


def list_names(directory):
    return sorted(path.name for path in directory.iterdir())


def create_partial_file(server):
    server.faults = ["drop", 404]
    with pytest.raises(DataError, match="HTTP 404"):
        load_payload(server)
    server.requested_offsets.clear()


@pytest.mark.parametrize(
    ("faults", "expected_offsets"),
    [
        (["drop"], [0, TRUNCATION_OFFSET]),
        ([503, 500, 429], [0, 0, 0, 0]),
        (["drop", 502], [0, TRUNCATION_OFFSET, TRUNCATION_OFFSET]),
    ],
)
def test_transient_fault_is_retried(server, data_directory, faults, expected_offsets):
    server.faults = list(faults)
    assert load_payload(server, md5=hashlib.md5(server.content).hexdigest()) == create_payload()
    assert server.requested_offsets == expected_offsets
    assert list_names(data_directory) == ["set.zip", "unpacked"]


def test_stalled_transfer_times_out_and_resumes(server, monkeypatch):
    monkeypatch.setattr(transfer, "TIMEOUT_SECONDS", 0.5)
    server.faults = ["stall"]
    assert load_payload(server) == create_payload()
    assert server.requested_offsets[-1] == TRUNCATION_OFFSET


def test_download_resumes_after_kill(server, data_directory):
    server.faults = ["stall"]
    program = (
        "from datamodules.sources.archives import Remote, Source;"
        f"Source('set', ['payload.bin'], [Remote({server.url!r})]).resolve_directory(None)"
    )
    with subprocess.Popen([sys.executable, "-c", program]) as process:
        while process.poll() is None and not any(data_directory.glob("*.ctrl")):
            time.sleep(0.01)
        process.kill()
    assert load_payload(server) == create_payload()
    assert server.requested_offsets == [0, 2**20]  # pyhaul saves a checkpoint every MiB.


def test_download_restarts_if_server_ignores_range(server):
    server.supports_range, server.faults = False, ["drop"]
    assert load_payload(server) == create_payload()
    assert server.requested_offsets == [0, TRUNCATION_OFFSET]


@pytest.mark.parametrize(
    ("sends_etag", "expected_offsets"),
    [(True, [TRUNCATION_OFFSET]), (False, [TRUNCATION_OFFSET, 0])],
)
def test_partial_file_of_changed_remote_is_discarded(server, sends_etag, expected_offsets):
    server.sends_etag = sends_etag
    create_partial_file(server)
    server.content = create_archive(seed=1)
    assert load_payload(server) == create_payload(seed=1)
    assert server.requested_offsets == expected_offsets


@pytest.mark.parametrize("is_deleted", [False, True])
def test_damaged_partial_file_is_discarded(server, data_directory, is_deleted):
    create_partial_file(server)
    (partial_path,) = data_directory.glob("*.part")
    partial_path.unlink() if is_deleted else partial_path.write_bytes(bytes(PAYLOAD_SIZE))
    assert load_payload(server) == create_payload()
    assert server.requested_offsets == [TRUNCATION_OFFSET, 0]


@pytest.mark.parametrize(
    ("fault", "request_count", "cause"),
    [(404, 1, "HTTP 404"), (503, 5, "HTTP 503"), ("drop", 20, "IncompleteRead")],
)
def test_permanent_fault_raises_single_line_error(
    server, data_directory, fault, request_count, cause
):
    server.faults = [fault] * 50
    with pytest.raises(DataError, match=cause) as raised:
        load_payload(server)
    message = str(raised.value)
    assert message.startswith(f"Download {server.url} manually to {data_directory},")
    assert "\n" not in message and len(server.requested_offsets) == request_count


def test_refused_connection_names_cause(server):
    server.shutdown()
    server.server_close()
    with pytest.raises(DataError, match=r"The download failed: Connection refused\.$"):
        load_payload(server)


def test_html_page_is_not_kept(server, data_directory):
    server.content = HTML_PAGE
    with pytest.raises(DataError, match=r"manually to .* not the official set\.zip"):
        load_payload(server)
    assert list_names(data_directory) == []


def test_invalid_archive_in_cache_directory_is_replaced(server, data_directory):
    (data_directory / "set.zip").write_bytes(HTML_PAGE)
    assert load_payload(server) == create_payload()


def test_invalid_archive_under_data_root_is_kept(server, tmp_path):
    (root := tmp_path / "root").mkdir()
    (root / "set.zip").write_bytes(HTML_PAGE)
    with pytest.raises(DataError, match=r"root.set\.zip is damaged"):
        load_payload(server, root)
    assert (root / "set.zip").read_bytes() == HTML_PAGE and server.requested_offsets == []


def test_stale_extraction_directory_is_removed(server, data_directory):
    (data_directory / ".a1b2_3d4/content").mkdir(parents=True)
    (data_directory / ".headway-12345678-abc.tmp").touch()
    assert load_payload(server) == create_payload()
    assert list_names(data_directory) == ["set.zip", "unpacked"]
