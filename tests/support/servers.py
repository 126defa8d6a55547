"""Servers on loopback: MinIO, which checks checksums; `rclone serve s3`, which only pretends to; and our own."""

import contextlib
import os
import socket
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

KEY, SECRET = "dummy-key", "dummy-secret"
BUCKET = "releases"


def s3_environment(endpoint):
    """What makes a client use this endpoint, and look nowhere else. rclone gets it as the remote `local:`."""
    remote = {
        "TYPE": "s3",
        "PROVIDER": "Minio",
        "ENDPOINT": endpoint,
        "ACCESS_KEY_ID": KEY,
        "SECRET_ACCESS_KEY": SECRET,
    }
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ENDPOINT_URL_S3": endpoint,
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "no_proxy": "127.0.0.1",
        "RCLONE_CONFIG": os.devnull,
        **{f"RCLONE_CONFIG_LOCAL_{name}": value for name, value in remote.items()},
    }


def point_at_s3(endpoint, monkeypatch):
    monkeypatch.delenv("AWS_PROFILE", raising=False)
    for name, value in s3_environment(endpoint).items():
        monkeypatch.setenv(name, value)


def s3_client(endpoint):
    import boto3
    from botocore.config import Config

    config = Config(request_checksum_calculation="when_required", response_checksum_validation="when_required")
    login = {"aws_access_key_id": KEY, "aws_secret_access_key": SECRET, "region_name": "us-east-1"}
    return boto3.client("s3", endpoint_url=endpoint, config=config, **login)


def minio(folder):
    """A context manager that yields the endpoint. It has the empty bucket `BUCKET`, and keeps its data in `folder`."""
    switches = dict.fromkeys(("MINIO_UPDATE", "MINIO_CALLHOME_ENABLE", "MINIO_BROWSER"), "off")
    command = ["minio", "server", "--quiet", "--certs-dir", Path(folder, "certs"), Path(folder, "data"), "--address"]
    return _s3_server(command, {"MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": SECRET, **switches})


def rclone_s3(folder):
    """Like `minio`."""
    Path(folder, "data").mkdir(parents=True)
    options = ["--config", os.devnull, "--cache-dir", Path(folder, "cache"), "--auth-key", f"{KEY},{SECRET}"]
    return _s3_server(["rclone", "serve", "s3", Path(folder, "data"), *options, "--addr"], {})


def unused_address():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}"


@contextlib.contextmanager
def _s3_server(command, variables):
    address = unused_address()
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([*command, address], env={"PATH": os.environ["PATH"], **variables}, **quiet) as server:
        try:
            client, deadline = s3_client(f"http://{address}"), time.monotonic() + 60
            while True:
                try:
                    client.create_bucket(Bucket=BUCKET)
                    break
                except Exception:
                    if server.poll() is not None or time.monotonic() > deadline:
                        raise
                    time.sleep(0.1)
            yield f"http://{address}"
        finally:
            server.kill()


class Request(BaseHTTPRequestHandler):
    """One request, with its `body` read, as `serve` hands it on."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self, status, body=b"", headers=(), *, cut_at=None):
        """`cut_at` drops the connection after so many bytes of the body."""
        self.send_response_only(status)
        headers = {name.lower(): value for name, value in dict(headers).items()}
        for name, value in {"content-length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body[:cut_at])
        self.close_connection = cut_at is not None

    def answer_with_file(self, data, headers=(), **options):
        """Honours a range."""
        first, _, last = self.headers.get("Range", "bytes=0-")[6:].partition("-")
        part = data[int(first) : int(last) + 1 if last else None]
        if "Range" not in self.headers or not part:
            return self.answer(416 if "Range" in self.headers else 200, part, headers, **options)
        sent = {"Content-Range": f"bytes {first}-{int(first) + len(part) - 1}/{len(data)}"}
        return self.answer(206, part, {**dict(headers), **sent}, **options)

    def drop(self):
        self.close_connection = True

    def _dispatch(self):
        size = int(self.headers.get("Content-Length", 0))
        self.body = self.rfile.read(size)
        self.server.respond(self) if len(self.body) == size else self.drop()

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = _dispatch


class _Server(ThreadingHTTPServer):
    request_queue_size = 64

    def handle_error(self, request, address):
        with contextlib.suppress(ConnectionError):  # a client that is killed or gives up
            raise


@contextlib.contextmanager
def serve(respond):
    """Yields the URL of a server that calls `respond` with each `Request`."""
    with _Server(("127.0.0.1", 0), Request) as server:
        server.respond = respond
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
