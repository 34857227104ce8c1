"""A stand-in for an OpenAI-compatible chat server, on a loopback port."""

import base64
import io
import json
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from PIL import Image

QUICKLY = ("policy.retry_seconds=0.01", "policy.retries=2")


def says(content=None, finish="stop", usage=None, **message):
    choice = {"index": 0, "finish_reason": finish, "message": {"role": "assistant", "content": content, **message}}
    return 200, {"object": "chat.completion", "choices": [choice], "usage": usage}


def refuses(status, message, **headers):
    return status, {"error": {"message": message}}, {name.replace("_", "-"): value for name, value in headers.items()}


def images_in(body):
    parts = (
        part for message in body["messages"] if isinstance(message["content"], list) for part in message["content"]
    )
    urls = (part["image_url"]["url"] for part in parts if part["type"] == "image_url")
    return [Image.open(io.BytesIO(base64.b64decode(url.removeprefix("data:image/png;base64,")))) for url in urls]


def of_an_episode(body):
    """Not a trial, nor a question whether the server is up."""
    return "seed" in body and "Click the middle of the screen" not in json.dumps(body)


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self._send(200, {"data": [{"id": name} for name in self.server.models]})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(body)
        self.server.times.append(time.monotonic())
        self.server.keys.add(self.headers["Authorization"] or self.headers["X-Api-Key"])
        answer = self.server.answer(body) if self.path == self.server.route else (404, {"detail": "Not Found"})
        if answer:
            with suppress(ConnectionError):
                self._send(*answer)

    def _send(self, status, content, headers=None):
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        kind = "text/html" if isinstance(content, bytes) else "application/json"
        for name, value in {"Content-Length": len(data), "Content-Type": kind, **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        return


class ChatServer(ThreadingHTTPServer):
    """`answer` takes a request's body. It gives a status, a body and perhaps headers, or None to hang up."""

    request_queue_size = 64
    route = "/v1/chat/completions"

    def __init__(self, answer=lambda body: says("done()"), models=("mine",)):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answer, self.models = answer, models
        self.requests, self.times, self.keys = [], [], set()
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.settings = "mode=eval", "policy=endpoint", f"policy.url={self.url}", f"policy.model={models[0]}", *QUICKLY

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
