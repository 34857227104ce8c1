"""A template's variant as a WAA task, in stock set-up steps and a stock evaluator."""

import base64
import inspect
import secrets
import zlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

from waa_rl.envs.templates import Variant, checks
from waa_rl.envs.templates.library import Library
from waa_rl.envs.templates.template import Platform
from waa_rl.envs.waa.in_guest import task_files
from waa_rl.episode import Task
from waa_rl.limits import MAX_SET_UP_BYTES

MUST_SUCCEED = "waa_rl:must-succeed"
"""As a command's last argument, it tells our scorer that any other exit code than 0 is a fault."""

_WINDOWS = Platform(("files", "editor", "spreadsheet", "writer"), r"%USERPROFILE%\Tasks\task-00000000", windows=True)
_MAX_COMMAND = 32_000  # Windows takes 32,767 characters
_PIECE_BYTES = 18_000
_PASSED = "passed"


def read_library(setting: str) -> Library:
    library = Library(setting, Path(__file__).with_name("templates"), _WINDOWS)
    for template in library.templates.values():
        variant = template.variant(0)
        if sum(len(file.data) for file in variant.files.values() if file) > MAX_SET_UP_BYTES:
            raise template.node("files").error(f"env=waa sets up at most {MAX_SET_UP_BYTES:,} bytes.")
        if len(_check(variant, "")[3]) > _MAX_COMMAND:
            raise template.node("check").error("this check is too long for a Windows command. Expect less text.")
    return library


def as_waa_task(library: Library, task: Task) -> tuple[Task, Variant]:
    """For one episode. Its folder has a name that no earlier episode had, so no earlier work can pay."""
    name = f"task-{secrets.token_hex(4)}"
    variant, folder = library.variant_of(task, home=rf"%USERPROFILE%\Tasks\{name}"), f"~/Tasks/{name}"
    config = [_step("execute", command=command) for command in _writes(variant, folder)]
    for path in (PurePosixPath(folder, path) for path in variant.open):
        # Our scorer waits for this window, and faults if none comes. Windows may hide a suffix in the title.
        config += [_step("open", path=str(path)), _step("activate_window", window_name=path.stem)]
    evaluator = {
        "postconfig": [_step("sleep", seconds=1)],  # for a save that the last action began
        "func": "exact_match",
        "result": {"type": "vm_command_line", "command": _check(variant, folder)},
        "expected": {"type": "rule", "rules": {"expected": _PASSED}},
    }
    spec = {
        "instruction": variant.instruction,
        "config": config,
        "evaluator": {"func": "infeasible"} if variant.infeasible else evaluator,
    }
    return replace(task, instruction=variant.instruction, spec=spec), variant


def _step(kind: str, **parameters: Any) -> dict[str, Any]:
    return {"type": kind, "parameters": parameters}


def _python(source: str) -> list[str]:
    """Packed, which keeps it short and leaves no character that a command line could take for its own."""
    packed = base64.b64encode(zlib.compress(source.encode(), 9)).decode()
    return [
        "python",
        "-I",
        "-c",
        f"import base64,zlib;exec(zlib.decompress(base64.b64decode({packed!a})))",
        MUST_SUCCEED,
    ]


def _writes(variant: Variant, folder: str) -> Iterator[list[str]]:
    batches: list[list[tuple[str, str | None]]] = [[]]
    size = 0
    for path, file in variant.files.items():
        data = file.data if file else b""
        for start in range(0, max(1, len(data)), _PIECE_BYTES):
            piece = data[start : start + _PIECE_BYTES]
            size += (cost := len(piece) + len(path.encode()) + 10)
            if size > _PIECE_BYTES and batches[-1]:
                batches.append([])
                size = cost
            batches[-1].append((path, base64.b64encode(piece).decode() if file else None))
    for number, pieces in enumerate(batches):
        yield _python(inspect.getsource(task_files) + f"main({folder!a}, {number == 0}, {pieces!a})")


def _check(variant: Variant, folder: str) -> list[str]:
    """The guest judges with the code that judges on Linux, so a template means the same on both."""
    failure = f"first_failure({variant.expectations!a}, lambda path: read(os.path.expanduser({folder!a}), path))"
    return _python(inspect.getsource(checks) + f"print(ascii(why) if (why := {failure}) else {_PASSED!a}, end='')")
