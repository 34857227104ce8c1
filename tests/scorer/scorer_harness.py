"""A stand-in Windows guest and the scorer as a process, both on loopback.

with StandInGuest() as guest, ScorerProcess(guest, stock_client(), stock_python()) as scorer:
    scorer.url, guest.url
"""

import ast
import contextlib
import itertools
import json
import logging
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import flask
import httpx
import pytest
from werkzeug.serving import make_server

SCORER = Path(__file__).resolve().parents[2] / "waa_rl" / "envs" / "waa" / "scorer.py"
LAUNCHER = Path(__file__).with_name("scorer_launcher.py")
HOME = "C:\\Users\\Docker"
CHECKS_THAT_SAY_NO = {
    "are_all_images_tagged",
    "are_files_sorted_by_modified_time",
    "check_if_timer_started",
    "check_if_world_clock_exists",
    "is_details_view",
    "is_directory_read_only_for_user",
    "library_folders",
}

needs_waa = pytest.mark.skipif(not os.environ.get("WAA_ROOT"), reason="set WAA_ROOT to a WAA checkout")


def stock_client():
    return Path(os.environ["WAA_ROOT"]).resolve() / "src" / "win-arena-container" / "client"


def stock_python():
    return os.environ.get("WAA_PYTHON", sys.executable)


def stock_tasks():
    """Every stock task by file stem, with the stem as its id."""
    files = sorted((stock_client() / "evaluation_examples_windows" / "examples").glob("*/*.json"))
    return {file.stem: {**json.loads(file.read_text(encoding="utf-8")), "id": file.stem} for file in files}


def child_environment(**extra):
    kept = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
    return {**kept, "PYTHONDONTWRITEBYTECODE": "1", "WAA_RL_SCORER_TOKEN": "", **extra}


def guest_error(message):
    return {"status": "error", "message": message}, 500


def command_result(output="", error="", returncode=0):
    return {"status": "success", "output": output, "error": error, "returncode": returncode}


class Files(dict):
    """File contents by Windows path, whatever its case or slashes."""

    @staticmethod
    def key(path):
        return re.sub(r"[\\/]+", "/", path).lower()

    def __setitem__(self, path, data):
        super().__setitem__(self.key(path), data)

    def read(self, path):
        return self.get(self.key(path))

    def remove(self, path):
        return self.pop(self.key(path), None)


class StandInGuest:
    """Answers like WAA's guest server, from memory. It never runs a command.

    files       the guest's disk
    outside     the internet, by URL; any other URL gives 404, or its own text if `placeholders` is set
    windows     the open window titles; None means that every title exists
    overrides   route -> a Flask reply, or a function that returns one (None falls through)
    on_command  function of a command line that may return its reply
    calls       (route, JSON body) of every request
    """

    def __init__(self):
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self.app = flask.Flask(__name__)
        self.app.add_url_rule("/<path:route>", view_func=self._handle, methods=["GET", "POST"])
        self.server = None
        self.host = f"127.77.{os.getpid() % 250 + 1}.{StandInGuest._next_address()}"  # Stock fixes the port.
        self.url = f"http://{self.host}:5000"
        self.clear()

    _next_address = itertools.cycle(range(1, 255)).__next__

    def clear(self):
        self.files, self.folders, self.outside, self.overrides, self.calls = Files(), set(), {}, {}, []
        self.windows, self.placeholders = None, False
        self.on_command = lambda line: None

    def start(self):
        if self.server is None:
            self.server = make_server(self.host, 5000, self.app, threaded=True)
            threading.Thread(target=self.server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def stop(self, *_):
        if self.server is not None:
            self.server.shutdown()
            self.server.server_close()
            self.server = None

    __enter__, __exit__ = start, stop

    def routes(self):
        return [route for route, _ in self.calls]

    def _handle(self, route):
        body = flask.request.get_json(silent=True) or {}
        flask.request.form  # noqa: B018  Reads an upload to its end before any early reply.
        self.calls.append((f"/{route}", body))
        override = self.overrides.get(f"/{route}")
        reply = override() if callable(override) else override
        return self._answer(route, body, flask.request) if reply is None else reply

    def _answer(self, route, body, request):
        no = {"status": "error", "message": "no"}, 400
        if route == "probe":
            return {"status": "Probe successful", "message": "Service is operational"}
        if route == "outside":
            url = request.args["url"]
            data = self.outside.get(url, url.encode() if self.placeholders else None)
            return ("Not Found", 404) if data is None else (data, {"Content-Type": "application/octet-stream"})
        if route in ("execute", "setup/execute"):
            return self._execute(body["command"])
        if route == "file":
            data = self.files.read(request.form["file_path"])
            return ({"error": "File not found"}, 404) if data is None else data
        if route == "setup/upload":
            if not request.form["file_path"].startswith("C:"):
                return guest_error("[Errno 2] No such file or directory")
            self.files[request.form["file_path"]] = request.files["file_data"].read()
            return "File Uploaded"
        if route == "setup/open_file":
            found = body["path"].endswith(".exe") or self.files.read(body["path"]) is not None
            return "File opened successfully" if found else (f"File not found: {body['path']}", 404)
        if route == "setup/activate_window":
            found = self.windows is None or any(body["window_name"] in title for title in self.windows)
            return "Window activated successfully" if found else ("Window not found (empty results)", 404)
        if route == "setup/create_folder":
            self.folders.add(Files.key(body["path"]))
            return {"status": "success"}
        if route == "setup/recycle":
            return no if self.files.remove(body["path"]) is None else {"status": "success"}
        if route in ("setup/launch", "setup/close_all", "setup/clear_task_files"):
            return "Done."
        if route in ("desktop_path", "documents_path"):
            return {route: HOME + "\\" + route.split("_")[0].title()}
        if route == "folder_exists":
            return {} if Files.key(f"{body['path']}/{body['folder_name']}") in self.folders else no
        if route == "file_exists":
            return no if self.files.read(f"{body['path']}/{body['file_name']}") is None else {}
        if route == "list_directory":
            inside = [p.rpartition("/") for p in self.files]
            names = [name for folder, _, name in inside if folder == Files.key(body["path"])]
            return {"directory_tree": {"children": [{"type": "file", "name": name} for name in names]}}
        if route == "accessibility":
            return {"AT": "<desktop/>"}
        if route == "wallpaper":
            return guest_error("404 Not Found: Wallpaper file not found")
        return no if route in CHECKS_THAT_SAY_NO else guest_error("404 Not Found: no such route")

    def _execute(self, command):
        line = command if isinstance(command, str) else " ".join(command)
        if command[:2] == ["python", "-c"]:
            try:
                ast.parse(command[2])
            except SyntaxError as error:
                return command_result(error=f"SyntaxError: {error.msg}", returncode=1)
        reply = self.on_command(line)
        if reply is not None:
            return reply
        if "platform.system()" in line:
            return command_result("Windows\n")
        if joined := re.search(r"print\(os\.path\.join\(os\.getenv\('(\w+)'\),(.*)\)\)", line, re.DOTALL):
            root = HOME + ("\\AppData\\Local" if joined[1] == "LOCALAPPDATA" else "")
            return command_result("\\".join([root, *ast.literal_eval(f"[{joined[2]}]")]) + "\n")
        if listing := re.search(r'print\("(File .* does not exist)"\)', line):
            return command_result(listing[1] + "\n")
        return command_result()


class ScorerProcess:
    """The scorer on a free port, run from a client folder against `guest`. Its sleeps are cut to 1/1000."""

    def __init__(self, guest, client, python=sys.executable, options=(), token=""):
        self.command = [python, str(LAUNCHER), guest.host, str(SCORER), "--port", "0", *options]
        self.client, self.token = client, token

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            with (self.folder / "log").open("w") as log:
                environment = child_environment(WAA_RL_SCORER_TOKEN=self.token, TMPDIR=str(self.folder))
                self.process = subprocess.Popen(self.command, cwd=self.client, env=environment, stdout=log, stderr=log)
            stack.callback(self.process.wait)
            stack.callback(self.process.terminate)
            deadline = time.monotonic() + 300
            while not (listening := re.search(r"Listening on (\S+)\n", self.log())):
                assert self.process.poll() is None and time.monotonic() < deadline, self.log()
                time.sleep(0.02)
            self.url = listening[1]
            headers = {"Authorization": f"Bearer {self.token}"} if self.token else {}
            self.http = stack.enter_context(
                httpx.Client(base_url=self.url, headers=headers, timeout=300, trust_env=False)
            )
            self.stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self.stack.close()

    def log(self):
        return (self.folder / "log").read_text(errors="replace")

    def setup(self, task, **fields):
        body = {"config": task.get("config", []), "task": task, "cleanup": False, **fields}
        return self.http.post("/setup", json=body)

    def evaluate(self, task, final_action="DONE"):
        return self.http.post("/evaluate", json={**task, "final_action": final_action})


@contextlib.contextmanager
def plain_stock(guest):
    """Yield a function that gives stock `DesktopEnv.evaluate`'s score, or the name of what it raised."""
    with subprocess.Popen(
        [stock_python(), str(LAUNCHER), guest.host],
        cwd=stock_client(),
        env=child_environment(),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
    ) as process:

        def evaluate(task, final_action="DONE"):
            print(json.dumps([task, final_action]), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        yield evaluate
