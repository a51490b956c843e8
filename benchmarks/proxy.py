"""A proxy on loopback that makes a local MLflow server seem distant, busy, broken, or another service."""

import http.client
import json
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@contextmanager
def proxy(port, delay=0.0, intercept=lambda method, path, body: None):
    """`intercept` may give a status and an error code to answer with, or sleep. The proxy lists its `requests`."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

        def relay(self):
            body = self.rfile.read(int(self.headers.get("Content-Length") or 0))
            while self.headers.get("Transfer-Encoding") and (
                chunk := self.rfile.read(int(self.rfile.readline(), 16) + 2)
            ):
                body += chunk[:-2]
                if len(chunk) == 2:
                    break
            server.requests.append((self.command, self.path))
            time.sleep(delay)
            if refusal := intercept(self.command, self.path, body):
                status, code, *message = refusal
                content = json.dumps({"error_code": code, "message": "".join(message)}).encode()
            else:
                upstream = http.client.HTTPConnection("127.0.0.1", port)
                upstream.request(self.command, self.path, body, {"Content-Type": self.headers.get("Content-Type", "")})
                reply = upstream.getresponse()
                status, content = reply.status, reply.read()
                upstream.close()
            self.send_response(status)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

        do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = relay

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.uri = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
