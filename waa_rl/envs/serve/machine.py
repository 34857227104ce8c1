"""What the two servers of one simulated VM answer."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

from waa_rl.actions import Done, Fail
from waa_rl.actions.types import Size
from waa_rl.envs.serve.interpreter import CommandError, Interpreter
from waa_rl.envs.sim.env import Screen
from waa_rl.envs.sim.families import FAMILIES, FIRST_TRAINING_LAYOUT, Problem, problem
from waa_rl.envs.sim.world import Scene
from waa_rl.envs.waa import commands
from waa_rl.envs.waa.env import SIMULATED_METRIC
from waa_rl.errors import suggest

_LAUNCHER = "waa-rl-sim"
_STARTER_LAYOUTS = {"train": range(FIRST_TRAINING_LAYOUT, FIRST_TRAINING_LAYOUT + 100), "held_out": range(40)}
_EMPTY = Problem("", Scene("empty"), ("nothing on this desktop",), ())
_ACKNOWLEDGED = {
    "/setup/launch": "launched successfully",
    "/setup/open_file": "File opened successfully",
    "/setup/activate_window": "Window activated successfully",
    "/setup/clear_task_files": "Task files cleared successfully.",
}
_READS = ("/probe", "/screenshot")
_WRITES = ("/execute_windows", "/execute", "/setup/execute", "/screen_size", "/setup/close_all", "/revert_to_snapshot")


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    body: dict[str, Any] | None
    """None unless it is a JSON object, sent as one."""


Response = tuple[int, dict[str, Any] | str | bytes]


def guest_error(message: str) -> Response:
    return 500, {"status": "error", "message": message}


def _problem_of(task_id: object) -> Problem | None:
    match = re.fullmatch(r"([a-z_]+)-([0-9]{1,12})", str(task_id))
    return problem(match[1], int(match[2])) if match and match[1] in FAMILIES else None


class Machine:
    def __init__(self, size: Size, families: list[str], report: Callable[..., None]) -> None:
        self._size = size
        self._report = report
        self._starter = {
            split: [f"{family}-{number}" for number in layouts for family in families]
            for split, layouts in _STARTER_LAYOUTS.items()
        }
        self.boot()

    def boot(self) -> None:
        self._input = Interpreter(Screen(_EMPTY, self._size))
        self._ready = False

    def _show(self, shown: Problem) -> None:
        pointer = self._input.screen.pointer
        self._input.screen = Screen(shown, self._size)
        self._input.screen.pointer = pointer

    def guest(self, request: Request) -> Response:
        """Like the real one, it turns every mistake into a 500."""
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
                self._show(_EMPTY)
                self._ready = False
                return 200, "All windows closed successfully."
            case "/execute_windows":
                try:
                    self._input.run(str(body.get("command")))
                except CommandError as error:
                    return guest_error(str(error))
                return 200, {"status": "success"}
            case "/execute" | "/setup/execute":
                return 200, {"status": "success", "output": "", "error": "", "returncode": 0} | self._process(
                    body.get("command")
                )
        return 200, _ACKNOWLEDGED[path]

    def _process(self, command: object) -> dict[str, Any]:
        """A process that fails is still a 200 "success", with its own return code."""
        if command == commands.LOCK_SCREEN_QUERY:
            return {"output": "INFO: No tasks are running which match the specified criteria.\n"}
        if command == commands.TITLE_QUERY:
            return {"output": json.dumps(self._input.screen.world.app) + "\n"}
        try:
            match command:
                case ["python", "-c", str(source)]:
                    self._input.run(source)
                    return {}
            raise CommandError("the embedded desktop runs no programs")
        except CommandError as error:
            return {"error": str(error), "returncode": 1}

    def scorer(self, request: Request) -> Response:
        match request.method, request.path, request.body:
            case "GET", "/probe", _:
                return 200, {
                    "status": "ok",
                    "service": "evaluate_server",
                    "simulated": True,
                    "starter_tasks": self._starter,
                }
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
        if (found := _problem_of(task_id)) is None:
            hint = suggest(task_id, [f"{family}-0" for family in FAMILIES])
            return 404, {"error": f"Task {task_id} not found", "similar": re.findall(r"(\S+)\?", hint)}
        return 200, {
            "id": task_id,
            "instruction": found.instruction,
            "config": [{"type": "launch", "parameters": {"command": [_LAUNCHER, task_id]}}],
            "evaluator": {"func": SIMULATED_METRIC if found.goal else "infeasible", "options": {"task": task_id}},
        }

    def _set_up(self, steps: list[dict[str, Any]]) -> Response:
        """A stock task's steps are acknowledged, and leave a desktop on which that task cannot be done."""
        shown = _EMPTY
        for step in steps:
            match step:
                case {"type": "launch", "parameters": {"command": [program, task_id]}} if program == _LAUNCHER:
                    if (found := _problem_of(task_id)) is None:
                        failed = {"type": "launch", "status": "error", "error": f"no task {task_id}"}
                        return 422, {"status": "error", "results": [failed]}
                    shown = found
        self._show(shown)
        self._report("setup", instruction=shown.instruction, unscored_before=self._ready)
        self._ready = True
        return 200, {"status": "ok", "results": [{"type": step.get("type"), "status": "ok"} for step in steps]}

    def _evaluate(self, task: dict[str, Any]) -> Response:
        screen, final = self._input.screen, Fail() if task.get("final_action") == "FAIL" else Done()
        if not self._ready:
            return 409, {"status": "error", "error": "nothing has been set up since the last start or scoring"}
        self._ready = False
        match task.get("evaluator"):
            case {"func": "infeasible"}:
                score = float(final == Fail())
            case {"func": metric, "options": {"task": task_id}} if metric == SIMULATED_METRIC:
                if (found := _problem_of(task_id)) is None or found.scene != screen.problem.scene:
                    return 409, {"status": "error", "error": "another task was set up in the meantime"}
                score = screen.problem.score(screen.world, final)
            case {"func": _}:
                score = 0.0
            case _:
                return 200, {"success": False, "score": 0.0, "reason": "No evaluator config"}
        self._report("score", task=task.get("id"), score=score)
        return 200, {"success": score >= 1, "score": score, "reason": f"Score: {score:.2f}"}
