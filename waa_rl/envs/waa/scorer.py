"""Set up and score Windows Agent Arena (WAA) tasks over HTTP with the stock `DesktopEnv`.

Copy this file into the WAA container and run it from /client. It needs Python 3.9 and the stock
client's packages, and nothing from waa_rl.

Stock WAA logs most failures and then scores 0. This server watches the calls that stock makes, and
reports a broken guest, set-up or evaluator as an error with no score. With `--qmp` it also saves the VM's
memory and disk once, and goes back to them on request.
"""

from __future__ import annotations

import sys
from pathlib import Path

# Python puts a script's folder first on the path, and inside waa_rl that folder's http.py hides the standard one.
if __name__ == "__main__" and Path(sys.path[0], "http.py").is_file():
    del sys.path[0]

import argparse
import copy
import difflib
import hmac
import json
import logging
import os
import shutil
import signal
import socket
import tempfile
import threading
import time
import uuid
from http.client import HTTPConnection, HTTPException
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib import import_module
from typing import Any, Callable
from unittest.mock import Mock
from urllib.parse import unquote, urlsplit

Json = dict[str, Any]
Reply = tuple[int, Json]

TOKEN_VARIABLE = "WAA_RL_SCORER_TOKEN"
MAX_BODY_BYTES = 10_000_000
WINDOW_WAIT_SECONDS = 30
# Three stock VLC tasks wait for titles that come from a Linux PDF viewer or from media tags.
UNRELIABLE_TITLES = ("lecture.pdf \u2014 6.006", "Interstellar Movie - ")
# Guest routes that crash, with this text, when the thing they look for is not there.
ABSENT_AS_500 = {
    "/wallpaper": "Wallpaper file not found",
    "/are_files_sorted_by_modified_time": "[WinError 2]",
    "/are_all_images_tagged": "[WinError 3]",
}
# Stock getters that raise these on a wrong answer: night light never set, a bad archive or password.
WRONG_ANSWER_ERRORS = {
    "get_night_light_state": {"IndexError"},
    "get_zipped_folder_in_desktop": {"Bad7zFile", "CrcError", "LZMAError"},
}
MUST_SUCCEED = "waa_rl:must-succeed"  # The last argument of the commands that a template becomes.
NO_RESULT = object()
SNAPSHOT = "waa_rl"
GUEST_PORT, GUEST_WAIT_SECONDS, QEMU_SECONDS = 5000, 60, 900
IDLE_CORES, IDLE_SECONDS, IDLE_WAIT_SECONDS = 0.25, 5, 300
SET_CLOCK = """
import ctypes, sys, time
now = time.gmtime({0})
if sys.platform == "win32":
    fields = (ctypes.c_uint16 * 8)(now.tm_year, now.tm_mon, 0, now.tm_mday, now.tm_hour, now.tm_min, now.tm_sec, 0)
    sys.exit(not ctypes.windll.kernel32.SetSystemTime(fields))
time.clock_settime(time.CLOCK_REALTIME, {0})
"""
log = logging.getLogger("waa_rl_scorer")


class Fault(BaseException):
    """The infrastructure is broken. This is not an `Exception`, so that stock WAA's handlers let it through."""


def describe(error: BaseException) -> str:
    return str(error) if isinstance(error, Fault) else f"{type(error).__name__}: {error}"


def failure(status: int, message: str, **fields: Any) -> Reply:
    return status, {"status": "error", "error": message, **fields}


def is_steps(value: Any) -> bool:
    return isinstance(value, list) and all(
        isinstance(step, dict) and isinstance(step.get("type"), str) and isinstance(step.get("parameters"), dict)
        for step in value
    )


def is_task(value: Any) -> bool:
    evaluator = value.get("evaluator") if isinstance(value, dict) else None
    return isinstance(evaluator, dict) and bool(evaluator.get("func")) and is_steps(evaluator.get("postconfig", []))


def identity(task: Json) -> str:
    return json.dumps([task.get("id"), task["evaluator"]], sort_keys=True)


def judge_download(url: str, response: Any) -> str:
    """Return what is wrong with a download, or "" if it is the file."""
    if response.status_code != 200:
        return f"HTTP {response.status_code}"
    if urlsplit(url).hostname == "drive.google.com" and "html" in response.headers.get("Content-Type", ""):
        return "Google Drive sent a web page in place of the file"
    return ""


def judge_command(options: Json, response: Any) -> str:
    """Return why a template's set-up or check did not run, or "". Stock would score its empty output as 0."""
    if MUST_SUCCEED in str(options.get("json") or options.get("data")) and response.json().get("returncode") != 0:
        return f"the command failed: {response.json().get('error', '').strip()[-300:]}"
    return ""


class Scorer:
    """One stock `DesktopEnv`, with a watch on its HTTP calls, browser connections, getters and metrics."""

    def __init__(self, guest: str, cache: Path, timeout: float) -> None:
        self.guest, self.timeout = guest, timeout
        self.folder = cache / "episode"
        self.downloads: dict[str, Any] = {}
        self.ready = False  # A set-up succeeded and may be scored.
        self.named: str | None = None  # The identity of its task, if it gave one.
        self.begin(scoring=False)

        stock = import_module("desktop_env.envs.desktop_env")
        # QMP serves only stock's screenshots, which nobody reads here.
        vars(stock)["VMController"] = Mock(**{"return_value.get_status.return_value": "not used"})
        self.env = stock.DesktopEnv(cache_dir=str(cache), emulator_ip=guest)
        self.env._get_obs = lambda: None
        self.stock_steps = self.env.setup_controller.setup
        self.env.setup_controller.setup = self.run_steps

        session = import_module("requests").Session
        self.stock_request = session.request
        session.request = lambda this, method, url, **options: self.request(this, method, url, options)
        browser = import_module("playwright.sync_api").BrowserType
        self.stock_connect = browser.connect_over_cdp
        browser.connect_over_cdp = lambda *args, **options: self.connect(*args, **options)

    def begin(self, scoring: bool) -> None:
        self.scoring = scoring
        self.results: list[Json] = []
        self.warnings: list[str] = []
        self.faults: list[str] = []
        self.absent = False  # The guest told the current getter that something is not there.
        self.file_absent = False  # The current metric lacks a file from the guest.
        self.window_absent = False
        self.browser_error = ""

    def fault(self, message: str) -> Fault:
        self.faults.append(message)  # Kept, because a bare `except:` in stock swallows even a Fault.
        return Fault(message)

    def check(self) -> None:
        if self.faults or self.browser_error:
            raise Fault(self.faults[0] if self.faults else self.browser_error)

    def connect(self, *args: Any, **options: Any) -> Any:
        """Stock retries browser connections, so only the last attempt counts."""
        self.browser_error = "cannot connect to the browser's debugging port"
        browser = self.stock_connect(*args, **options)
        self.browser_error = ""
        return browser

    def request(self, session: Any, method: str, url: str, options: Json) -> Any:
        """Make one of stock's HTTP calls with a time limit, and judge the reply."""
        download = method.upper() == "GET" and urlsplit(url).hostname != self.guest
        if download and url in self.downloads:
            return self.downloads[url]
        # Without streaming, a body that is cut short fails here and never reaches a file.
        options = {**options, "stream": False, "timeout": options.get("timeout") or self.timeout}
        for _ in range(3 if download else 1):
            try:
                response = self.stock_request(session, method, url, **options)
            except OSError as error:  # The base class of every `requests` error.
                cause = describe(error)
                continue
            cause = judge_download(url, response) if download else self.judge(urlsplit(url).path, response)
            cause = cause or judge_command(options, response)
            if not cause:
                return self.downloads.setdefault(url, response) if download else response
        raise self.fault(f"{method.upper()} {url}: {cause}")

    def judge(self, route: str, response: Any) -> str:
        """Return what is broken according to a guest reply, or "" if the work can go on."""
        status = response.status_code
        if status == 200:
            if route == "/setup/clear_task_files" and "Failed to remove" in response.text:
                return f"{response.text.strip()[:300]} Empty Downloads in the guest."
            if route == "/setup/execute" and response.json()["returncode"]:
                # Stock steps often exit non-zero (nothing to kill, the user exists). A Python
                # traceback is different: the keystroke that saves the agent's work was not sent.
                stderr = response.json()["error"].strip()
                if "Traceback (most recent call last)" in stderr:
                    return f"the command crashed: {stderr[-300:]}"
                self.warnings.append(f"a command exited non-zero: {stderr[-300:]}")
            return ""
        text = response.text.strip()
        cause = f"HTTP {status} {text[:300]}"
        if route == "/setup/activate_window":
            self.window_absent = status == 404
            # An empty message means that the window exists but another, such as a dialog, kept the focus.
            tolerated = status == 404 or (status == 500 and '"message":""' in text.replace(" ", ""))
        elif route.startswith("/setup/"):
            tolerated = status == 404 and (self.scoring or route == "/setup/close_window")
        else:  # The guest's checks answer "no" with 400 or 404.
            tolerated = self.absent = (
                status in (400, 404) and route not in ("/probe", "/desktop_path", "/documents_path")
            ) or (route in ABSENT_AS_500 and ABSENT_AS_500[route] in text)
        if tolerated and f"{route}: {cause}" not in self.warnings:
            self.warnings.append(f"{route}: {cause}")
        return "" if tolerated else cause

    def run_step(self, step: Json) -> None:
        self.window_absent = False
        self.stock_steps([step])
        title = step["parameters"].get("window_name", "")
        if self.window_absent and not self.scoring and not title.startswith(UNRELIABLE_TITLES):
            # A launch always reports success, so its window is the only sign that the app started.
            for _ in range(WINDOW_WAIT_SECONDS):
                time.sleep(1)
                self.window_absent = False
                self.stock_steps([step])
                if not self.window_absent:
                    break
            else:
                raise Fault(f"no window titled {title!r} appeared in {WINDOW_WAIT_SECONDS} s")
        self.check()

    def run_steps(self, steps: list[Json]) -> None:
        for number, step in enumerate(steps, 1):
            try:
                self.run_step(step)
            except (Exception, Fault) as error:
                self.results.append({"type": step["type"], "status": "error", "error": describe(error)})
                phase = "postconfig" if self.scoring else "config"
                raise Fault(f"{phase} step {number} ({step['type']}): {describe(error)}") from error
            self.results.append({"type": step["type"], "status": "ok"})

    def watch_getter(self, getter: Callable[..., Any]) -> Callable[..., Any]:
        def watched(env: Any, config: Json) -> Any:
            self.absent, name = False, getter.__name__
            try:
                value = getter(env, config)
            except Exception as error:
                if not self.absent and type(error).__name__ not in WRONG_ANSWER_ERRORS.get(name, ()):
                    raise Fault(f"getter {name} crashed: {describe(error)}") from error
                self.warnings.append(f"{name} found no usable result: {describe(error)}")
                value = NO_RESULT
            self.check()
            self.file_absent |= self.absent and name == "get_vm_file"
            return value

        return watched

    def watch_metric(self, metric: Callable[..., Any]) -> Callable[..., float]:
        def watched(*states: Any, **options: Any) -> float:
            file_absent, self.file_absent = self.file_absent, False
            if any(state is NO_RESULT for state in states):
                return 0.0
            try:
                value = metric(*states, **options)
            except Exception as error:
                if file_absent:
                    return 0.0
                raise Fault(f"metric {metric.__name__} crashed: {describe(error)}") from error
            value = value.item() if hasattr(value, "item") else value  # NumPy scalars
            # Image similarity runs from -1 to 1, give or take rounding. NaN fails this test too.
            if not isinstance(value, (int, float)) or not abs(value) <= 1 + 1e-6:
                raise Fault(f"metric {metric.__name__} returned {value!r}, which is not a score")
            return min(1.0, max(0.0, float(value)))

        return watched

    def load(self, task: Json, config: list[Json]) -> Json:
        """Resolve every name in a task without contacting the guest. Return the copy given to stock."""
        for step in config + task["evaluator"].get("postconfig", []):
            if not hasattr(self.env.setup_controller, f"_{step['type']}_setup"):
                raise Fault(f"unknown step type {step['type']!r}")
        # Stock names its cache folder after the id, and some metrics edit their rules.
        task = copy.deepcopy({**task, "id": self.folder.name, "instruction": "", "config": config})
        try:
            self.env._set_task_info(task)
        except Exception as error:
            raise Fault(f"invalid evaluator: {describe(error)}") from error
        self.env.setup_controller.reset_cache_dir(self.env.cache_dir)
        return task

    def discard_files(self) -> None:
        if self.folder.exists():
            shutil.rmtree(self.folder)

    def setup(self, body: Json) -> Reply:
        config, task, cleanup = body.get("config"), body.get("task"), body.get("cleanup", True)
        if not is_steps(config):
            return failure(400, '"config" must be a list of steps, each with "type" and "parameters"')
        if not isinstance(cleanup, bool) or not (task is None or is_task(task)):
            return failure(400, '"cleanup" must be a boolean, and "task" a task with a valid "evaluator"')
        self.ready = False
        self.begin(scoring=False)
        try:
            self.discard_files()
            loaded = self.load(task or {"evaluator": {"func": "infeasible"}}, body["config"])
            self.env.controller.get_probe()
            if cleanup:
                self.env.reset(loaded)
            else:
                self.run_steps(loaded["config"])
            self.check()
        except (Exception, Fault) as error:
            log.exception("set-up failed")
            return failure(422, describe(error), results=self.results)
        self.ready, self.named = True, identity(task) if task else None
        return 200, {"status": "ok", "results": self.results, "warnings": self.warnings}

    def evaluate(self, body: Json) -> Reply:
        action = body.get("final_action")
        if not is_task(body) or action not in ("DONE", "FAIL", None):
            return failure(400, 'send a task with a valid "evaluator" and a "final_action" of DONE, FAIL or null')
        if not self.ready or self.named not in (None, identity(body)):
            return failure(409, f"task {body.get('id')} is not the one set up here, or was already evaluated")
        self.ready = self.named is None
        self.begin(scoring=True)
        try:
            self.load(body, [])
            for name in ("result_getter", "expected_getter", "metric"):
                watch = self.watch_metric if name == "metric" else self.watch_getter
                found = getattr(self.env, name)
                parts = found if isinstance(found, list) else [found]
                watched = [part and watch(part) for part in parts]
                setattr(self.env, name, watched if isinstance(found, list) else watched[0])
            if self.env.result_getter is None and body["evaluator"]["func"] != "infeasible":
                raise Fault('invalid evaluator: it has no "result"')
            self.env.action_history = [action] if action else []
            self.env.controller.get_probe()  # An infeasible task never contacts the guest otherwise.
            score = float(self.env.evaluate())
            self.check()
        except (Exception, Fault) as error:
            log.exception("evaluation failed")
            return failure(500, describe(error))
        finally:
            self.discard_files()
        reason = "; ".join([f"score {score:g}, final action {action or 'none'}", *self.warnings])
        return 200, {"success": score >= 1, "score": score, "reason": reason, "warnings": self.warnings}


class Qemu:
    """QEMU's control socket, which speaks QMP. Each command has a connection of its own."""

    def __init__(self, path: str) -> None:
        self.path = path

    def call(self, command: str, arguments: Json | None = None) -> Any:
        with socket.socket(socket.AF_UNIX) as connection, connection.makefile() as lines:
            connection.settimeout(QEMU_SECONDS)
            connection.connect(self.path)
            for name, given in (("qmp_capabilities", {}), (command, arguments or {})):
                mark = uuid.uuid4().hex  # Events come in between, and so may the reply to a scorer that was killed.
                connection.sendall(json.dumps({"execute": name, "arguments": given, "id": mark}).encode())
                replies = (reply for reply in map(json.loads, lines) if reply.get("id") == mark)
                reply = next(replies, {"error": {"desc": "QEMU closed the connection"}})
                if "error" in reply:
                    raise Fault(f"{name}: {reply['error']['desc']}")
        return reply["return"]

    def monitor(self, line: str) -> str:
        return str(self.call("human-monitor-command", {"command-line": line})).strip()

    def change(self, line: str) -> None:
        """Save or load a snapshot, and leave the VM running. A failure comes back as plain text, and stops the VM."""
        said = self.monitor(line)
        self.call("cont")
        if any("warning" not in part.lower() for part in said.splitlines()):
            raise Fault(f"{line}: {said}")

    def cpu_seconds(self) -> float:
        """The time for which the guest's processors have run."""
        threads = {cpu["thread-id"] for cpu in self.call("query-cpus-fast")}
        fields = [Path(f"/proc/{one}/task/{one}/stat").read_text().rpartition(") ")[2].split() for one in threads]
        return sum(int(one[11]) + int(one[12]) for one in fields) / os.sysconf("SC_CLK_TCK")


class Snapshot:
    """The VM's memory and disk, as they were when it had booted and come to rest."""

    def __init__(self, qemu: Qemu, guest: str) -> None:
        self.qemu, self.guest = qemu, guest
        self.state = "preparing"  # It becomes "ready" or "failed".
        self.problem = ""
        self.fresh = False  # Nothing has been set up since the snapshot was taken or restored.
        self.torn = False  # A restore failed, so memory and disk may not belong together.

    def ask(self, route: str, body: Json | None, seconds: float) -> bytes:
        connection = HTTPConnection(self.guest, GUEST_PORT, timeout=seconds)
        try:
            method, data = ("GET", None) if body is None else ("POST", json.dumps(body))
            connection.request(method, route, data, {"Content-Type": "application/json"})
            return connection.getresponse().read()
        finally:
            connection.close()

    def await_guest(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while True:
            try:
                self.ask("/probe", None, 2)
                return
            except (OSError, HTTPException):
                if time.monotonic() > deadline:
                    raise Fault(f"the guest server did not answer in {seconds:g} s") from None
                time.sleep(0.2)

    def await_rest(self) -> None:
        """Work that is under way in the snapshot would be done again in every episode."""
        for _ in range(IDLE_WAIT_SECONDS // IDLE_SECONDS):
            before = self.qemu.cpu_seconds()
            time.sleep(IDLE_SECONDS)
            if self.qemu.cpu_seconds() - before < IDLE_CORES * IDLE_SECONDS:
                return

    def take(self) -> None:
        for drive in (one["inserted"] for one in self.qemu.call("query-block") if "inserted" in one):
            if not (drive["ro"] or drive["backing_file_depth"]):
                raise Fault(f"a snapshot would be written into {drive['file']}; start QEMU with -snapshot")
        self.await_guest(float("inf"))
        self.await_rest()
        for route in ("/setup/close_all", "/setup/clear_task_files"):  # so that a restore needs no clean-up
            self.ask(route, {}, GUEST_WAIT_SECONDS)
        self.await_rest()
        self.qemu.change(f"savevm {SNAPSHOT}")
        self.fresh = True

    def prepare(self) -> None:
        """Take the snapshot, unless an earlier scorer has. No set-up is accepted until this has ended."""
        try:
            while not Path(self.qemu.path).exists():
                time.sleep(0.2)
            time.sleep(1)  # The file appears before QEMU listens.
            if SNAPSHOT not in self.qemu.monitor("info snapshots").split():
                self.take()
            self.state = "ready"
        except (Exception, Fault) as error:
            log.exception("no snapshot was taken")
            self.problem, self.state = describe(error), "failed"

    def restore(self) -> Reply:
        self.fresh, self.torn = False, True
        try:
            if self.qemu.call("query-status")["status"] in ("shutdown", "internal-error", "guest-panicked"):
                self.qemu.call("system_reset")  # QEMU resumes from these states only after a reset.
            self.qemu.change(f"loadvm {SNAPSHOT}")
            self.await_guest(GUEST_WAIT_SECONDS)
            command = ["python", "-c", SET_CLOCK.format(time.time())]
            done = json.loads(self.ask("/execute", {"command": command}, GUEST_WAIT_SECONDS))
        except (Exception, Fault) as error:
            log.exception("the restore failed")
            return failure(500, describe(error))
        self.fresh, self.torn = True, False
        warnings = [] if done.get("returncode") == 0 else ["the guest's clock cannot be set, so it runs behind"]
        return 200, {"status": "ok", "warnings": warnings}


def serve(scorer: Scorer, snapshot: Snapshot | None, examples: Path, token: str, host: str, port: int) -> None:
    lock = threading.Lock()

    def probe() -> Json:
        told = {"status": "ok", "service": "waa_rl_scorer", "protocol": 1, "busy": lock.locked()}
        if snapshot:
            told["snapshot"] = {"state": snapshot.state, "problem": snapshot.problem, "fresh": snapshot.fresh}
        return told

    def restore() -> Reply:
        if not snapshot or snapshot.state != "ready":
            return failure(409, f"there is no snapshot ({snapshot.state if snapshot else 'no --qmp was given'})")
        with lock:  # It waits, because the client that began the running request may have been killed.
            scorer.ready = False
            return snapshot.restore()

    def set_up(body: Json) -> Reply:
        if snapshot:
            if snapshot.state == "preparing" or snapshot.torn:
                return failure(409, "the last restore failed" if snapshot.torn else "the snapshot is not taken yet")
            snapshot.fresh = False
        return scorer.setup(body)

    def route(method: str, path: str, raw: bytes) -> Reply:
        if (method, path) == ("GET", "/probe"):
            return 200, probe()
        if (method, path) == ("POST", "/restore"):
            return restore()
        if method == "GET" and path.startswith("/task/"):
            # The name is only ever a dictionary key, never part of a path.
            files = {file.stem: file for file in examples.rglob("*.json")}
            stem = unquote(path[len("/task/") :])
            if stem in files:
                return 200, json.loads(files[stem].read_text(encoding="utf-8"))
            return 404, {"error": f"Task {stem} not found", "similar": difflib.get_close_matches(stem, files)}
        if method != "POST" or path not in ("/setup", "/evaluate"):
            return failure(404, f"no route {method} {path}")
        try:
            body = json.loads(raw)
        except ValueError:
            body = None
        if not isinstance(body, dict):
            return failure(400, "the body must be a JSON object")
        if not lock.acquire(blocking=False):
            return failure(409, "busy: a set-up or evaluation is still running")
        try:
            return set_up(body) if path == "/setup" else scorer.evaluate(body)
        finally:
            lock.release()

    class Handler(BaseHTTPRequestHandler):
        timeout = 60  # For reading a request and writing its reply, not for the work between.

        def answer(self) -> Reply:
            length = self.headers.get("Content-Length", "0")
            if not length.isdecimal() or int(length) > MAX_BODY_BYTES:
                return failure(400, f"Content-Length must be a number up to {MAX_BODY_BYTES}")
            raw = self.rfile.read(int(length))
            given = self.headers.get("Authorization", "").encode("latin-1")
            if token and not hmac.compare_digest(given, f"Bearer {token}".encode()):
                return failure(401, f"send the value of {TOKEN_VARIABLE} as 'Authorization: Bearer <token>'")
            # A web page can post other content types to loopback without the browser asking first.
            if self.command == "POST" and self.headers.get_content_type() != "application/json":
                return failure(400, "Content-Type must be application/json")
            return route(self.command, self.path.partition("?")[0], raw)

        def do_GET(self) -> None:
            try:
                status, body = self.answer()
            except Exception as error:
                log.exception("request failed")
                status, body = failure(500, describe(error))
            data = json.dumps(body).encode()
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

        do_POST = do_GET

    try:
        server = ThreadingHTTPServer((host, port), Handler)
    except OSError as error:
        sys.exit(f"Cannot listen on {host}:{port}: {error}")
    address = server.socket.getsockname()
    if not token and not address[0].startswith("127."):
        log.warning("Anyone who reaches this port can run commands in the guest. Set %s.", TOKEN_VARIABLE)
    print("Listening on http://{}:{}".format(*address), flush=True)
    server.serve_forever()


def parse_args(argv: list[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description="Set up and score WAA tasks over HTTP. Run it from the WAA client folder.",
        epilog=f"If {TOKEN_VARIABLE} is set, every request must carry it as a bearer token.",
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    add = parser.add_argument
    add("--host", default="127.0.0.1", help="address to listen on")
    add("--port", type=int, default=5050, help="port to listen on; 0 picks a free one")
    add("--guest", default="20.20.20.21", help="address of the Windows guest, without a port")
    add("--examples", type=Path, default="evaluation_examples_windows/examples", help="folder of task files")
    add("--timeout", type=float, default=150, help="seconds to wait where stock sets no limit on a call")
    add("--qmp", metavar="SOCKET", help="QEMU's QMP socket, through which the VM is saved and restored")
    return parser.parse_args(argv)


def main() -> None:
    args = parse_args()
    if not Path("desktop_env/envs/desktop_env.py").is_file():
        sys.exit(f"No desktop_env in {Path.cwd()}. Run the scorer from the WAA client folder, /client.")
    if not args.examples.is_dir():
        sys.exit(f"No task folder at {args.examples}. Name one with --examples.")
    sys.path.insert(0, str(Path.cwd()))
    logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # Leave through the `with`, which removes the cache.
    with tempfile.TemporaryDirectory(prefix="waa_rl_scorer_") as cache:
        try:
            scorer = Scorer(args.guest.lower(), Path(cache), args.timeout)
        except ImportError as error:
            sys.exit(f"Cannot import the WAA client ({error}). Use the Python that has its requirements.")
        snapshot = Snapshot(Qemu(args.qmp), args.guest) if args.qmp else None
        if snapshot:
            threading.Thread(target=snapshot.prepare, daemon=True).start()
        serve(scorer, snapshot, args.examples, os.environ.get(TOKEN_VARIABLE, ""), args.host, args.port)


if __name__ == "__main__":
    main()
