"""A web server on the loopback interface."""

import http.server
import threading
import time

import pytest

TEXT = b"from afar"


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        status, headers, body = self.server.answers[self.path.partition("?")[0]]
        for condition, name in ("If-None-Match", "ETag"), ("If-Modified-Since", "Last-Modified"):
            if name in headers and self.headers[condition] == headers[name]:
                status, body = 304, b""
        self.server.statuses.append(status)
        self.send_response_only(status if "charrnn" in self.headers["User-Agent"] else 403)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            if value is not None:
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)
        time.sleep(self.server.seconds_before_closing)

    def log_message(self, *_):
        pass


class Server(http.server.HTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.answers, self.statuses = {}, []
        self.seconds_before_closing = 0

    def offer(self, name, body=TEXT, headers=None, status=200):
        self.answers[f"/{name}"] = status, headers or {}, body
        return f"http://127.0.0.1:{self.server_port}/{name}"

    def stop(self):
        self.shutdown()
        self.server_close()


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    server = Server()
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    yield server
    server.stop()
