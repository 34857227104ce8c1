"""Turns a template's variant into a WAA task, using only stock set-up steps and a stock evaluator."""

import base64
import io
import secrets
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any

from waa_rl.envs.apps import App, OnWindows, read_apps
from waa_rl.envs.apps.app import opener_of
from waa_rl.envs.state.files import State, Stored
from waa_rl.envs.templates import Variant
from waa_rl.envs.templates.library import Library
from waa_rl.envs.templates.variant import FILE_TIME, Platform
from waa_rl.envs.waa.in_guest import opening, source_of, task_files
from waa_rl.envs.waa.in_guest.task_check import PASSED, Described
from waa_rl.episode import Task
from waa_rl.limits import MAX_SET_UP_BYTES
from waa_rl.settings import Sources

MUST_SUCCEED = "waa_rl:must-succeed"
"""A command that ends with this argument tells our scorer that a non-zero exit code is a fault."""

_HOME = r"%USERPROFILE%\Tasks\task-00000000"
_MAX_COMMAND = 32_000  # Windows takes 32,767 characters
_PIECE_BYTES = 18_000
_CHECKER = "checker.zip"
_CHECKER_SOURCES = (
    *("state/*.py", "templates/checks.py", "templates/queries.py", "templates/unasked.py"),
    *("waa/in_guest/task_*.py", "waa/in_guest/opening.py", "waa/in_guest/window_list.py"),
)


@dataclass(frozen=True)
class TemplateEpisode:
    task: Task
    """The task in WAA's own format, which the scorer takes."""
    variant: Variant
    check: list[str]
    """The guest's command that prints `PASSED`, or the difference that costs the reward."""
    confinement: list[str]
    """The guest's command that prints `CONFINED` if the episode has left nothing outside its folder."""


class WindowsLibrary(Library):
    def __init__(self, templates: Sources, apps: str | None = None) -> None:
        self.apps = {name: app for name, app in read_apps(apps).items() if app.windows}
        needs_open = tuple(name for name, app in self.apps.items() if not _on_windows(app).command)
        marks = {name: app.mark for name, app in self.apps.items()}
        platform = Platform(tuple(self.apps), _HOME, windows=True, marks=marks, needs_open=needs_open)
        super().__init__(templates, Path(__file__).with_name("templates"), platform)
        for template in self.templates.values():
            if template.first_size > MAX_SET_UP_BYTES:
                raise template.node("files").error(f"env=waa sets up at most {MAX_SET_UP_BYTES:,} bytes.")
            may_be_long = template.first_text_size > _MAX_COMMAND // 8
            if may_be_long and len(_check(template.variant(0), "", [])[3]) > _MAX_COMMAND:
                raise template.node("check").error("this check is too long for a Windows command. Expect less text.")


def _on_windows(app: App) -> OnWindows:
    assert app.windows is not None
    return app.windows


def _launches(apps: list[App], paths: list[str]) -> list[tuple[list[str], str | None]]:
    found: list[tuple[list[str], str | None]] = []
    for app in apps[::-1]:
        command = list(_on_windows(app).command)
        own = [(command, path) for path in paths if opener_of(path, apps) is app]
        found += own or ([(command, None)] if command else [])
    return found


def as_waa_task(library: WindowsLibrary, task: Task) -> TemplateEpisode:
    """Build the WAA task for one episode. Its folder has a new name, so no earlier episode's work can be rewarded."""
    name = f"task-{secrets.token_hex(4)}"
    variant, folder = library.variant_of(task, home=rf"%USERPROFILE%\Tasks\{name}"), f"~/Tasks/{name}"
    apps = [library.apps[app] for app in variant.apps]
    stateful = (one for one in map(_on_windows, apps) if one.registry or one.appdata)
    described = [(list(one.command), list(one.registry), list(one.appdata)) for one in stateful]
    check, confinement = _check(variant, name, described), _in_checker(name, "tell_if_confined")
    commands = list(_writes(variant, name))
    if described:
        commands.append(_in_checker(name, "put_back", variant.check.expected, described))
    # Stock's `open` sleeps for 7 s, and leaves the window wherever it comes up.
    launches = _launches(apps, [str(PurePosixPath(folder, path)) for path in variant.open])
    commands.append(_python(source_of(opening) + f"main({launches!a})"))
    config = [_step("execute", command=command) for command in commands]
    evaluator = {
        "postconfig": [_step("sleep", seconds=1)],  # for a save that the last action began
        "func": "exact_match",
        "result": {"type": "vm_command_line", "command": check},
        "expected": {"type": "rule", "rules": {"expected": PASSED}},
    }
    spec = {
        "instruction": variant.instruction,
        "config": config,
        "evaluator": {"func": "infeasible"} if variant.infeasible else evaluator,
    }
    return TemplateEpisode(replace(task, instruction=variant.instruction, spec=spec), variant, check, confinement)


def _step(kind: str, **parameters: Any) -> dict[str, Any]:
    return {"type": kind, "parameters": parameters}


def _python(source: str) -> list[str]:
    """Build a command that runs the source. Packing shortens it and hides characters that a shell would interpret."""
    packed = base64.b64encode(zlib.compress(source.encode(), 9)).decode()
    unpack_and_run = f"import base64,zlib;exec(zlib.decompress(base64.b64decode({packed!a})))"
    return ["python", "-I", "-c", unpack_and_run, MUST_SUCCEED]


@cache
def _checker() -> bytes:
    """Zip the code that checks episodes on Linux for the guest to import, so a template means the same on both."""
    envs = Path(__file__).parents[1]
    sources = {f"waa_rl/envs/{path.relative_to(envs)}": path for one in _CHECKER_SOURCES for path in envs.glob(one)}
    packages = {f"{folder}/__init__.py" for name in sources for folder in PurePosixPath(name).parents[:-1]}
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name in sorted(packages | sources.keys()):
            content = b"" if name in packages else sources[name].read_bytes()
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED, 9)
    return buffer.getvalue()


def _writes(variant: Variant, name: str) -> Iterator[list[str]]:
    """The commands that write the episode's folder, and beside it the starting state and the checker."""
    private: State = {_CHECKER: Stored(_checker())}
    if variant.originals is None:
        parts = [("private", private), ("both", variant.files)]
    else:
        parts = [("private", private), ("start", variant.originals), ("task", variant.files)]
    batches: list[list[task_files.Piece]] = [[]]
    size = 0
    for where, files in parts:
        for path, file in files.items():
            data = file.data if file else b""
            for start in range(0, max(1, len(data)), _PIECE_BYTES):
                piece = data[start : start + _PIECE_BYTES]
                cost = len(piece) + len(path.encode()) + 10
                size += cost
                if size > _PIECE_BYTES and batches[-1]:
                    batches.append([])
                    size = cost
                batches[-1].append((where, path, base64.b64encode(piece).decode() if file else None))
    for number, pieces in enumerate(batches):
        yield _python(source_of(task_files) + f"main({name!a}, {number == 0}, {pieces!a}, {FILE_TIME})")


def _check(variant: Variant, name: str, described: list[Described]) -> list[str]:
    return _in_checker(name, "main", variant.check.expected, variant.check.allowed, described)


def _in_checker(name: str, function: str, *arguments: object) -> list[str]:
    checker = f"{task_files.PRIVATE}/{name}/{_CHECKER}"
    return _python(
        f"import os, sys; sys.path.insert(0, os.path.expanduser({checker!a}))\n"
        f"from waa_rl.envs.waa.in_guest.task_check import {function}\n"
        f"{function}({name!a}, *{arguments!a})"
    )
