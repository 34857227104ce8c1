"""One simulated VM: its state, and the replies of its guest server and its scorer."""

import ast
import copy
import json
import re
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any
from urllib.parse import unquote

from waa_rl.actions import Done, Fail
from waa_rl.actions.types import Size
from waa_rl.envs.serve.interpreter import CommandError, Interpreter
from waa_rl.envs.sim.env import Screen
from waa_rl.envs.sim.families import FAMILIES, FIRST_TRAINING_VARIANT, Problem, problem
from waa_rl.envs.sim.layout import Widget
from waa_rl.envs.sim.world import Popup, Scene, World
from waa_rl.envs.waa import commands
from waa_rl.envs.waa.env import SIMULATED_METRIC
from waa_rl.errors import suggest

_LAUNCHER = "waa-rl-sim"
_STARTER_VARIANTS = {"train": range(FIRST_TRAINING_VARIANT, FIRST_TRAINING_VARIANT + 100), "held_out": range(40)}
_EMPTY = Problem("", Scene("empty"), ("nothing on this desktop",), ())
_ACKNOWLEDGED = {
    "/setup/launch": "launched successfully",
    "/setup/open_file": "File opened successfully",
    "/setup/activate_window": "Window activated successfully",
}
_READS = ("/probe", "/screenshot")
_WRITES = (
    *("/execute_windows", "/execute", "/setup/execute", "/screen_size", "/revert_to_snapshot"),
    *("/setup/close_all", "/setup/clear_task_files"),
)
_DOWNLOADS = "C:\\Users\\Docker\\Downloads"
_SAVE_PROMPT = Popup("dialog", "Save?", (Widget("panel", "Save?", (24, 44, 104, 76)),))
_LATE = "late_"  # A task id with this prefix is scored from a file that is written late, as a browser's are.
_PROFILE = "C:\\Users\\Docker\\AppData\\Local\\Google\\Chrome\\User Data\\Default\\Preferences"


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    body: dict[str, Any] | None
    """The request's JSON object, or None if it sent anything else."""


Response = tuple[int, dict[str, Any] | str | bytes]


def guest_error(message: str) -> Response:
    return 500, {"status": "error", "message": message}


def _problem_of(task_id: object) -> Problem | None:
    match = re.fullmatch(r"([a-z_]+)-([0-9]{1,12})", str(task_id).removeprefix(_LATE))
    return problem(match[1], int(match[2])) if match and match[1] in FAMILIES else None


def _arguments(command: object, example: list[str]) -> Any:
    """Return the arguments of `command` if it runs the same in-guest program as `example`, and otherwise None."""
    program = example[2].rpartition("\nmain(*")[0] + "\nmain(*"
    match command:
        case ["python", "-c", str(source)] if source.startswith(program):
            with suppress(ValueError, SyntaxError):
                return ast.literal_eval(source.removeprefix(program).removesuffix(")"))
    return None


class Machine:
    write_seconds = 10.0
    """How far a late task's file lags behind the screen. Chromium commits its preferences this often."""

    def __init__(self, size: Size, families: list[str], report: Callable[..., None]) -> None:
        self._size = size
        self._report = report
        self._starter = {
            split: [f"{family}-{number}" for number in numbers for family in families]
            for split, numbers in _STARTER_VARIANTS.items()
        }
        self._folders: set[str] = set()  # The folders in Downloads, which survive a restart.
        self.boot()

    def boot(self) -> None:
        self._input = Interpreter(Screen(_EMPTY, self._size))
        self._ready = False
        self._prompting = False
        self._scene = _EMPTY.scene
        self._states: list[tuple[float, World]] = []  # A late task's states, each with the time when it arose.

    def _show(self, shown: Problem) -> None:
        cursor, held = self._input.screen.cursor, self._input.screen.held
        self._input.screen = Screen(shown, self._size)
        self._input.screen.cursor, self._input.screen.held = cursor, held
        self._prompting = False

    def guest(self, request: Request) -> Response:
        """Answer a request to the guest server. Like the real one, it turns every mistake into a 500."""
        path, body = request.path, request.body
        if path not in (*_READS, *_WRITES, *_ACKNOWLEDGED):
            return guest_error("404 Not Found: The requested URL was not found on the server.")
        if (request.method == "GET") != (path in _READS):
            return guest_error("405 Method Not Allowed: The method is not allowed for the requested URL.")
        match path:
            case "/probe":
                return 200, {"status": "Probe successful", "message": "Service is operational"}
            case "/screenshot":
                return 200, self._input.screen.observe().png
            case "/screen_size":
                return 200, {"width": self._size[0], "height": self._size[1]}
            case "/revert_to_snapshot":
                return 501, {"error": "Not implemented"}
            case _ if body is None:
                return guest_error("415 Unsupported Media Type: the request must be a JSON object.")
            case "/setup/close_all":
                self._close_all()
                return 200, "All windows closed successfully."
            case "/setup/clear_task_files" if self._folders:
                return 200, f"Failed to remove ({sorted(self._folders)}) from {_DOWNLOADS!r}."
            case "/setup/clear_task_files":
                return 200, f"No task files to clear from {_DOWNLOADS!r}."
            case "/execute_windows":
                try:
                    self._run(str(body.get("command")))
                except CommandError as error:
                    return guest_error(str(error))
                return 200, {"status": "success"}
            case "/execute" | "/setup/execute":
                outcome = self._process(body.get("command"))
                return 200, {"status": "success", "output": "", "error": "", "returncode": 0} | outcome
        return 200, _ACKNOWLEDGED[path]

    def _run(self, source: str) -> None:
        self._input.run(source)
        world = self._input.screen.world
        if ("installed",) in world.facts:
            self._folders.add(f"{_DOWNLOADS}\\Shop")
        if self._states:
            self._states.append((time.monotonic(), copy.deepcopy(world)))

    def _close_all(self) -> None:
        """Ask the windows to close. An editor with unsaved text stays open and shows a save prompt."""
        self._ready = False
        world = self._input.screen.world
        if world.app and world.text and ("saved", world.text) not in world.facts:
            world.popup, self._prompting = _SAVE_PROMPT, True
        else:
            self._show(_EMPTY)

    def _end_windows(self, spared: list[Any]) -> list[str]:
        title = self._input.screen.world.app
        if not title or any(fnmatchcase(title.lower(), str(pattern).lower()) for pattern in spared):
            return []
        self._show(_EMPTY)
        self._report("kill", window=title)
        return [title]

    def _process(self, command: object) -> dict[str, Any]:
        """Simulate a process and return its fields of the reply. One that fails is still a 200, with a return code."""
        if command == commands.front_window():
            return {"output": json.dumps(self._input.screen.world.app) + "\n"}
        match _arguments(command, commands.end_windows(0, [])), _arguments(command, commands.move_away([], 0)):
            case (_, list(spared)), None:
                report = {"killed": self._end_windows(spared), "left": [], "faults": [], "warnings": []}
                return {"output": json.dumps(report) + "\n"}
            case None, (list(paths), _):
                self._folders -= set(map(str, paths))
                return {}
        match command:
            case ["python", "-c", str(source)]:
                try:
                    self._run(source)
                except CommandError as error:
                    return {"error": str(error), "returncode": 1}
                return {}
        return {"error": "the embedded desktop runs no programs", "returncode": 1}

    def scorer(self, request: Request) -> Response:
        match request.method, request.path, request.body:
            case "GET", "/probe", _:
                probe = {"status": "ok", "service": "evaluate_server", "simulated": True}
                return 200, {**probe, "starter_tasks": self._starter}
            case "GET", path, _ if path.startswith("/task/"):
                return self._task(unquote(path.removeprefix("/task/")))
            case "POST", "/setup", {"config": list(steps)} if all(isinstance(step, dict) for step in steps):
                return self._set_up(steps)
            case "POST", "/evaluate", dict(task) if task:
                return self._evaluate(task)
            case "POST", "/setup" | "/evaluate", _:
                return 400, {"error": "No task config"}
        return 404, {"error": "Not found"}

    def _task(self, task_id: str) -> Response:
        found = _problem_of(task_id)
        if found is None:
            hint = suggest(task_id, [f"{family}-0" for family in FAMILIES])
            return 404, {"error": f"Task {task_id} not found", "similar": re.findall(r"(\S+)\?", hint)}
        evaluator = {"func": SIMULATED_METRIC if found.goal else "infeasible", "options": {"task": task_id}}
        if task_id.startswith(_LATE):
            evaluator["result"] = {"type": "vm_file", "path": _PROFILE}
        config = [{"type": "launch", "parameters": {"command": [_LAUNCHER, task_id]}}]
        return 200, {"id": task_id, "instruction": found.instruction, "config": config, "evaluator": evaluator}

    def _set_up(self, steps: list[dict[str, Any]]) -> Response:
        """Set up a task. A stock WAA task's steps are acknowledged, but leave a desktop on which it cannot be done."""
        shown, late = _EMPTY, False
        for step in steps:
            match step:
                case {"type": "launch", "parameters": {"command": [program, task_id]}} if program == _LAUNCHER:
                    found = _problem_of(task_id)
                    if found is None:
                        failed = {"type": "launch", "status": "error", "error": f"no task {task_id}"}
                        return 422, {"status": "error", "results": [failed]}
                    shown, late = found, str(task_id).startswith(_LATE)
                case {"type": "create_folder", "parameters": {"path": str(path)}} if path.startswith(_DOWNLOADS + "\\"):
                    self._folders.add(path)
        if not self._prompting:  # Otherwise the task opens behind the prompt, out of reach.
            self._show(shown)
        self._scene = shown.scene
        self._states = [(-self.write_seconds, World(shown.scene))] if late else []
        self._report("setup", instruction=shown.instruction, unscored_before=self._ready)
        self._ready = True
        return 200, {"status": "ok", "results": [{"type": step.get("type"), "status": "ok"} for step in steps]}

    def _evaluate(self, task: dict[str, Any]) -> Response:
        final = Fail() if task.get("final_action") == "FAIL" else Done()
        if not self._ready:
            return 409, {"status": "error", "error": "nothing has been set up since the last start or scoring"}
        self._ready = False
        match task.get("evaluator"):
            case {"func": "infeasible"}:
                score = float(final == Fail())
            case {"func": metric, "options": {"task": task_id}} if metric == SIMULATED_METRIC:
                found = _problem_of(task_id)
                if found is None or found.scene != self._scene:
                    return 409, {"status": "error", "error": "another task was set up in the meantime"}
                written = [world for at, world in self._states if at + self.write_seconds <= time.monotonic()]
                world = written[-1] if written else self._input.screen.world
                score = 0.0 if self._prompting else found.score(world, final)
            case {"func": _}:
                score = 0.0
            case _:
                return 200, {"success": False, "score": 0.0, "reason": "No evaluator config"}
        self._report("score", task=task.get("id"), score=score)
        return 200, {"success": score >= 1, "score": score, "reason": f"Score: {score:.2f}"}
