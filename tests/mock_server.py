import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        self.server.requests.append((self.path, self.headers.get("Authorization"), body))
        reply = self.server.answer(body)
        if reply is None:
            return
        if not isinstance(reply, tuple):
            reply = reply if isinstance(reply, int) else 200, {"choices": [{"message": {"content": reply}}]}
        status, content, *headers = reply
        self.send_response(status)
        for header in [("Content-Type", "application/json"), *headers]:
            self.send_header(*header)
        self.end_headers()
        self.wfile.write((content if isinstance(content, str) else json.dumps(content)).encode())

    do_GET = do_POST

    def log_message(self, *args):
        pass


@pytest.fixture
def server(monkeypatch):
    """A chat endpoint. `answer(body)` gives its text, a status, (status, body, *headers) or None to hang up."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as local:
        local.requests, local.answer = [], lambda body: "YES"
        local.url = f"http://127.0.0.1:{local.server_port}/v1"
        threading.Thread(target=local.serve_forever, args=[0.01], daemon=True).start()
        yield local
        local.shutdown()
