"""Stands in for WAA's guest server, under Wine or in the small Linux guest. It runs whatever it is sent."""

import io
import json
import os
import struct
import subprocess
import sys
import time
import zlib
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


class Windows:
    def __init__(self):
        import pyautogui

        pyautogui.PAUSE = 0
        self.size, self._gui = pyautogui.size(), pyautogui

    def screenshot(self):
        picture = io.BytesIO()
        self._gui.screenshot().save(picture, "png")
        return picture.getvalue()

    def act(self, source):
        exec(source, {})

    def close_all(self):
        for window in self._gui.getAllWindows():
            if window.title not in ("", "Program Manager"):
                window.close()

    def clear_downloads(self):
        for path in Path("~/Downloads").expanduser().iterdir():
            with suppress(OSError):
                path.unlink()
        return [str(path) for path in Path("~/Downloads").expanduser().iterdir()]


class Headless:
    """Each click or key leaves a mark in memory and on the disk. The screen shows both counts, as its first pixel."""

    size = 128, 128

    def __init__(self):
        self._marks = 0

    def _on_disk(self):
        with Path("/dev/sda").open("rb", buffering=0) as disk:
            os.posix_fadvise(disk.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            return disk.read(1)[0]

    def screenshot(self):
        def chunk(kind, data):
            return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

        upper, lower = bytes([self._marks, self._on_disk(), 0]), b"\xff\xff\xff"
        rows = (b"\0" + upper * 128) * 64 + (b"\0" + lower * 128) * 64
        parts = (b"IHDR", struct.pack(">IIBBBBB", *self.size, 8, 2, 0, 0, 0)), (b"IDAT", zlib.compress(rows))
        return b"\x89PNG\r\n\x1a\n" + b"".join(chunk(*part) for part in (*parts, (b"IEND", b"")))

    def act(self, source):
        if any(call in source.lower() for call in ("click(", "hotkey(", "write(")):
            self._marks += 1
            marks = self._on_disk() + 1
            with Path("/dev/sda").open("r+b", buffering=0) as disk:
                disk.write(bytes([marks]))
                os.fsync(disk.fileno())
            Path("/marked").touch()

    def close_all(self):
        pass

    def clear_downloads(self):
        return []


def answer(path, body):
    if path == "/probe":
        return {"status": "Probe successful", "time": time.time()}
    if path == "/screenshot":
        return desktop.screenshot()
    if path == "/screen_size":
        return {"width": desktop.size[0], "height": desktop.size[1]}
    if path == "/execute_windows":
        desktop.act(body["command"])
        return {"status": "success"}
    if path in ("/execute", "/setup/execute"):
        done = subprocess.run(body["command"], capture_output=True, text=True, timeout=120)
        return {"status": "success", "output": done.stdout, "error": done.stderr, "returncode": done.returncode}
    if path == "/setup/close_all":
        desktop.close_all()
        return b"Closed."
    if path == "/setup/clear_task_files":
        left = desktop.clear_downloads()
        return f"Failed to remove ({left}) from Downloads.".encode() if left else b"Cleared."
    raise LookupError(path)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        try:
            status, reply = 200, answer(self.path, body)
        except Exception as error:
            status, reply = 500, {"status": "error", "message": repr(error)}
        data = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    do_POST = do_GET

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    desktop = Windows() if sys.platform == "win32" else Headless()
    ThreadingHTTPServer((sys.argv[1], 5000), Handler).serve_forever()
