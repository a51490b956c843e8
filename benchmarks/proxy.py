"""A proxy on loopback that makes a local MLflow server seem distant, busy, broken, or another service."""

import http.client
import json
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class _Proxy(ThreadingHTTPServer):
    """It listens at `uri`, and lists the method and the path of each of its `requests`."""

    def __init__(self, upstream_port, delay, intercept):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.upstream_port = upstream_port
        self.delay = delay
        self.intercept = intercept
        self.requests = []
        self.uri = f"http://127.0.0.1:{self.server_port}"


class _Relay(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def relay(self):
        """Answer one request after the delay, with the refusal that `intercept` gives or with the server's reply."""
        body = self.read_body()
        self.server.requests.append((self.command, self.path))
        time.sleep(self.server.delay)
        refusal = self.server.intercept(self.command, self.path, body)
        if refusal:
            self.refuse(*refusal)
        else:
            self.forward(body)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = relay

    def read_body(self):
        if not self.headers.get("Transfer-Encoding"):
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        # Each chunk is a line with its size in hexadecimal, its bytes, and a line's end. The last one is empty.
        body = b""
        while True:
            size = int(self.rfile.readline(), 16)
            body += self.rfile.read(size)
            self.rfile.readline()
            if size == 0:
                return body

    def refuse(self, status, error_code, message=""):
        self.answer(status, json.dumps({"error_code": error_code, "message": message}).encode())

    def forward(self, body):
        upstream = http.client.HTTPConnection("127.0.0.1", self.server.upstream_port)
        upstream.request(self.command, self.path, body, {"Content-Type": self.headers.get("Content-Type", "")})
        reply = upstream.getresponse()
        content = reply.read()
        upstream.close()
        self.answer(reply.status, content)

    def answer(self, status, content):
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        """Print nothing."""


@contextmanager
def proxy(port, delay=0.0, intercept=lambda method, path, body: None):
    """A running proxy of the server at this port, which holds each request up for `delay` seconds.

    `intercept` sees each request. To refuse it, it gives a status, an error code and perhaps a message.
    """
    with _Proxy(port, delay, intercept) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
