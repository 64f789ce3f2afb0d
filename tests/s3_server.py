"""moto's S3 server on 127.0.0.1, behind a WSGI middleware that logs requests and injects faults."""

import logging
import os
import secrets
import socket
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field

import pytest

SECRET_KEY = "dummy-secret-hunter2"
SESSION_TOKEN = "dummy-token-hunter2"
_DENIED_BODY = f"<?xml version='1.0'?><Error><Code>AccessDenied</Code><Token>{SESSION_TOKEN}</Token></Error>"


@dataclass
class Request:
    method: str
    path: str
    query: str
    byte_range: range | None
    authorization: str


@dataclass
class S3Server:
    """`choose_fault` maps a `Request` to None, "deny", "unavailable" or "drop"."""

    endpoint: str = ""
    requests: list = field(default_factory=list)
    choose_fault: object = lambda _: None

    def wrap_application(self, application):
        def handle_request(environ, start_response):
            request = _parse_request(environ)
            self.requests.append(request)
            fault = self.choose_fault(request)
            if fault in ("deny", "unavailable"):
                environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
                start_response("403 Forbidden" if fault == "deny" else "503 Service Unavailable", [])
                return [_DENIED_BODY.encode()]
            response = application(environ, start_response)
            return _drop_connection(response, environ) if fault == "drop" else response

        return handle_request


def _parse_request(environ):
    byte_range = None
    if "HTTP_RANGE" in environ:
        first, last = environ["HTTP_RANGE"].removeprefix("bytes=").split("-")
        byte_range = range(int(first), int(last) + 1) if first and last else None
    return Request(
        environ["REQUEST_METHOD"],
        environ["PATH_INFO"],
        environ["QUERY_STRING"],
        byte_range,
        environ.get("HTTP_AUTHORIZATION", ""),
    )


def _drop_connection(response, environ):
    body = b"".join(response)
    yield body[: len(body) // 2]
    environ["werkzeug.socket"].shutdown(socket.SHUT_RDWR)


@contextmanager
def run_s3_server():
    from moto.server import create_backend_app
    from werkzeug.serving import make_server

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = S3Server()
    http_server = make_server(
        "127.0.0.1", 0, server.wrap_application(create_backend_app("s3")), threaded=True
    )
    server.endpoint = f"http://127.0.0.1:{http_server.port}"
    threading.Thread(target=http_server.serve_forever, daemon=True).start()
    try:
        yield server
    finally:
        http_server.shutdown()


def make_environment(endpoint):
    """Return variables that keep every client on `endpoint`, with dummy credentials."""
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": "dummy-id",
        "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
        "AWS_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_METADATA_ENDPOINT": endpoint,  # obstore and deltalake may ignore the variable above.
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "NO_PROXY": "127.0.0.1",
    }


class S3Bucket:
    def __init__(self, server):
        import boto3

        self.server = server
        self.name = f"bucket-{secrets.token_hex(4)}"
        self.url = f"s3://{self.name}"
        self.client = boto3.Session().client("s3", endpoint_url=server.endpoint)
        self.client.create_bucket(Bucket=self.name)

    def put_object(self, key, content):
        self.client.put_object(Bucket=self.name, Key=key, Body=content)
        return f"{self.url}/{key}"

    def put_directory(self, prefix, directory):
        for path in directory.rglob("*"):
            if path.is_file():
                self.put_object(f"{prefix}/{path.relative_to(directory).as_posix()}", path.read_bytes())
        return f"{self.url}/{prefix}"

    def get_object(self, key):
        return self.client.get_object(Bucket=self.name, Key=key)["Body"].read()

    def list_keys(self):
        return [item["Key"] for item in self.client.list_objects_v2(Bucket=self.name).get("Contents", [])]


@pytest.fixture(scope="session")
def s3_server():
    with run_s3_server() as server:
        yield server


@pytest.fixture
def bucket(s3_server, monkeypatch):
    """Return an empty bucket, with the environment set to reach only its server."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in make_environment(s3_server.endpoint).items():
        monkeypatch.setenv(name, value)
    s3_server.choose_fault = lambda _: None
    s3_server.requests.clear()
    return S3Bucket(s3_server)
