"""Object stores on 127.0.0.1: MinIO, Azurite, a mock of GCS, and a proxy that injects faults."""

import base64
import hmac
import http.client
import os
import socket
import subprocess
import sys
import threading
import uuid
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlencode

from pyarrow import fs as arrow_fs

from tests.backends.polling import wait_until

HOST = "127.0.0.1"
ACCESS_KEY = "test-key"
SECRET_KEY = "test-secret"
S3_TEMPLATE = (
    f"s3://{ACCESS_KEY}:{SECRET_KEY}@bucket/{{path}}?endpoint_override={HOST}:{{port}}&scheme=http&region=us-east-1"
)
GCS_TEMPLATE = f"gs://anonymous@bucket/{{path}}?endpoint_override={HOST}:{{port}}&scheme=http&retry_limit_seconds=5"
AZURE_TEMPLATE = f"abfs://account@{HOST}:{{port}}/container/{{path}}?enable_tls=false"


@dataclass(frozen=True)
class Store:
    template: str
    port: int

    def create_uri(self, path=None):
        """The URI of `path` in the bucket, by default of a new directory."""
        return self.template.format(path=uuid.uuid4().hex if path is None else path, port=self.port)


def find_free_port():
    with socket.create_server((HOST, 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def run_server_process(command, variables, directory, port, probe_path):
    """Run `command`, and wait until it answers a request for `probe_path` with a status below 500."""
    log_file = directory / "server.log"
    environment = {"PATH": os.environ["PATH"], "HOME": str(directory), **variables}
    with (
        log_file.open("w") as log,
        subprocess.Popen(command, cwd=directory, env=environment, stdout=log, stderr=log) as server,
    ):

        def is_ready():
            assert server.poll() is None, log_file.read_text()
            with suppress(ConnectionError):
                return send_request(port, "GET", probe_path)[0] < 500

        try:
            wait_until(is_ready)
            yield
        finally:
            server.kill()


def send_request(port, method, path, headers=frozendict(), body=None):
    connection = http.client.HTTPConnection(HOST, port, timeout=60)
    try:
        connection.request(method, path, body, headers)
        response = connection.getresponse()
        return response.status, response.read(), dict(response.headers)
    finally:
        connection.close()


@contextmanager
def run_minio(directory):
    port = find_free_port()
    variables = {"MINIO_ROOT_USER": ACCESS_KEY, "MINIO_ROOT_PASSWORD": SECRET_KEY}
    variables |= dict.fromkeys(["MINIO_BROWSER", "MINIO_UPDATE", "MINIO_CALLHOME_ENABLE"], "off")
    command = ["minio", "server", "--quiet", "--address", f"{HOST}:{port}", "data"]
    with run_server_process(command, variables, directory, port, "/minio/health/cluster"):
        store = Store(S3_TEMPLATE, port)
        fs, bucket = arrow_fs.FileSystem.from_uri(store.create_uri("") + "&allow_bucket_creation=true")
        fs.create_dir(bucket)
        yield store


def create_container_sas(account_key):
    fields = {"sp": "racwdl", "se": "2999-01-01T00:00:00Z", "sv": "2020-12-06", "sr": "c"}
    signed_lines = [fields["sp"], "", fields["se"], "/blob/account/container", "", "", "", fields["sv"], fields["sr"]]
    signature = hmac.digest(account_key, "\n".join(signed_lines + [""] * 7).encode(), "sha256")
    return urlencode(fields | {"sig": base64.b64encode(signature)}, safe=":")


@contextmanager
def run_azurite(directory):
    """The store's URIs have a SAS for one container."""
    port = find_free_port()
    account_key = base64.b64encode(SECRET_KEY.encode()).decode()
    command = ["azurite-blob", "--blobHost", HOST, "--blobPort", str(port), "--silent", "--inMemoryPersistence"]
    command += ["--disableTelemetry", "--skipApiVersionCheck"]
    with run_server_process(command, {"AZURITE_ACCOUNTS": f"account:{account_key}"}, directory, port, "/"):
        endpoints = dict.fromkeys(["blob_storage_authority", "dfs_storage_authority"], f"{HOST}:{port}")
        endpoints |= dict.fromkeys(["blob_storage_scheme", "dfs_storage_scheme"], "http")
        arrow_fs.AzureFileSystem("account", account_key=account_key, **endpoints).create_dir("container")
        yield Store(f"{AZURE_TEMPLATE}&{create_container_sas(SECRET_KEY.encode())}", port)


@contextmanager
def run_http_server(handle_request, port=0):
    """Yield the port of a server that answers with `handle_request(method, path, headers, body)`.

    That returns the status, the body and the headers, like `send_request`.
    """

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def read_body(self):
            """The body as it was sent, with any chunked encoding."""
            if "Transfer-Encoding" not in self.headers:
                return self.rfile.read(int(self.headers.get("Content-Length", 0)))
            body = b""
            while True:
                size_line = self.rfile.readline()
                size = int(size_line, 16)
                body += size_line + self.rfile.read(size + len(b"\r\n"))
                if not size:
                    return body

        def respond(self):
            status, body, headers = handle_request(self.command, self.path, self.headers, self.read_body())
            self.send_response_only(status)
            for name, value in ({"Content-Length": len(body)} | headers).items():
                if name != "Transfer-Encoding":
                    self.send_header(name, value)
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(body)

        do_DELETE = do_GET = do_HEAD = do_POST = do_PUT = respond

    with ThreadingHTTPServer((HOST, port), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


@contextmanager
def run_proxy(store, intercept):
    """Yield `store` behind a proxy. `intercept(request_line)` returns a response, or None to forward the request."""

    def handle_request(method, path, headers, body):
        return intercept(f"{method} {path}") or send_request(store.port, method, path, dict(headers), body)

    with run_http_server(handle_request) as port:
        yield Store(store.template, port)


@contextmanager
def run_gcs_mock(directory):
    """The mock needs its own process, since PyArrow holds the GIL during some requests to GCS."""
    port = find_free_port()
    command = [sys.executable, "-m", "tests.storage.gcs_mock", str(port)]
    with run_server_process(command, {"PYTHONPATH": str(Path(__file__).parents[2])}, directory, port, "/b/bucket"):
        yield Store(GCS_TEMPLATE, port)
