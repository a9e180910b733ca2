"""A real S3 server, SeaweedFS, behind a proxy that can delay and fail requests."""

import contextlib
import http.client
import json
import socket
import struct
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote
from xml.etree import ElementTree

PORT = 8333
KEY, SECRET = "test-access-key", "test-secret-key"
FAULTS = ["503", "cut before", "cut after", "cut midway"]


def has_only_loopback():
    return [name for _, name in socket.if_nameindex()] == ["lo"]


def request(method, path, body=None):
    """Goes straight to the server, as its anonymous user."""
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", PORT, timeout=60)) as server:
        server.request(method, path, body)
        response = server.getresponse()
        answer = response.read()
        if response.status >= 300:
            raise OSError(f"{method} {path}: {response.status} {answer}")
        return answer


@contextlib.contextmanager
def seaweedfs(directory):
    """Its ports are fixed, so it needs a network of its own."""
    assert has_only_loopback()
    rights = ["Admin", "Read", "Write", "List"]
    keys = [{"accessKey": KEY, "secretKey": SECRET}]
    users = [{"name": "anonymous"}, {"name": "test", "credentials": keys}]
    config = directory / "s3.json"
    reader = {"name": "reader", "credentials": [{"accessKey": "reader", "secretKey": SECRET}]}
    users = [user | {"actions": rights} for user in users] + [
        reader | {"actions": ["Read", "List"]}
    ]
    config.write_text(json.dumps({"identities": users}))
    words = ["weed", "server", "-s3", "-ip=127.0.0.1", f"-dir={directory}", f"-s3.config={config}"]
    words += ["-volume.max=1000", "-master.volumeSizeLimitMB=1000", "-master.raftHashicorp"]
    log = directory / "log"
    with log.open("w") as out, subprocess.Popen(words, cwd=directory, stderr=out) as server:
        try:
            deadline = time.monotonic() + 120
            while not is_ready():
                assert server.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.2)
            yield
        finally:
            server.kill()


def is_ready():
    with contextlib.suppress(OSError):
        request("PUT", "/data")
    try:
        return request("PUT", "/data/ready", bytes(1 << 16)) is not None
    except OSError:
        return False


class Prefix:
    """A test's own keys in the bucket `data`."""

    def __init__(self, name):
        self.name, self.url = name, f"s3://data/{name}"

    def put(self, key, body):
        request("PUT", quote(f"/data/{self.name}/{key}"), body)

    def get(self, key):
        return request("GET", quote(f"/data/{self.name}/{key}"))

    def keys(self, below):
        return self._listed("list-type=2", below)

    def uploads(self, below):
        return self._listed("uploads", below)

    def _listed(self, query, below):
        prefix = f"{self.name}/{below}/"
        answer = ElementTree.fromstring(request("GET", f"/data?{query}&prefix={quote(prefix)}"))
        keys = [key.text for key in answer.findall(".//{*}Key")]
        return sorted(key.removeprefix(prefix) for key in keys if not key.endswith("/"))


class Proxy(ThreadingHTTPServer):
    """`rule(method, path)` gives one of `FAULTS`, or None. It is called before each request."""

    request_queue_size = 512

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Relay)
        self.rule, self.delay, self.log = lambda method, path: None, 0, []
        self.settings = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.server_port}",
            "AWS_ALLOW_HTTP": "true",
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
        }
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.socket.close()

    def handle_error(self, *_):
        """Clients cancel requests, and tests kill them."""


class Relay(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        fault = self.server.rule(self.command, self.path)
        time.sleep(self.server.delay)
        if fault == "503":
            return self.answer(503, [("Content-Length", "0")], b"")
        if fault == "cut before":
            return self.cut()
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", PORT)) as server:
            server.request(self.command, self.path, body, dict(self.headers))
            response = server.getresponse()
            answer = response.read()
        self.server.log.append((self.command, self.path, len(answer)))
        headers = [pair for pair in response.getheaders() if pair[0] != "Transfer-Encoding"]
        if not response.getheader("Content-Length"):
            headers.append(("Content-Length", str(len(answer))))
        if fault != "cut after":
            self.answer(response.status, headers, answer[: len(answer) // 2] if fault else answer)
        return self.cut() if fault else None

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def answer(self, status, headers, body):
        self.send_response_only(status)
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def cut(self):
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.close_connection = True
