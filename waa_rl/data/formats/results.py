"""The result folders of WAA and of OSWorld. Each row's screenshot was taken after its action."""

from functools import partial
from pathlib import Path
from typing import Any

from waa_rl.actions import types as a
from waa_rl.actions.dialects import Frame
from waa_rl.actions.dialects.spaces import ShownPixels
from waa_rl.actions.dialects.values import UNITS_PER_NOTCH
from waa_rl.actions.layouts import reasoning_of
from waa_rl.data.formats.base import (
    FAILED,
    NO_SCREEN,
    Instructions,
    LeftOut,
    Read,
    Recording,
    Steps,
    first_row,
    named_in,
    rows_of,
    tolerating_damage,
)
from waa_rl.data.formats.pyautogui_code import PyAutoGui
from waa_rl.data.formats.video import VideoFrame, can_decode
from waa_rl.data.stored_screens import StoredScreen
from waa_rl.files import read_text

NAME = "traj.jsonl"
_WINDOWS, _LINUX = PyAutoGui(ShownPixels(), UNITS_PER_NOTCH), PyAutoGui(ShownPixels(), 1)
_FIRST_SCREENS = "step_0.png", "initial_state.png"  # as some of OSWorld's runners name it


def recording(path: Path, instructions: Instructions) -> Recording:
    row = first_row(path)
    waa = "screenshot_file" not in row and "initial_state" not in row
    return Recording("WAA result" if waa else "OSWorld result", _read, path, (waa, instructions))


def _read(path: Path, waa: bool, instructions: Instructions) -> Read:
    folder = path.parent
    with tolerating_damage():
        rows = _last_attempt(rows_of(path))
        acted = [row for row in rows if row.get("action") is not None]
        if not (folder / "result.txt").is_file() or any("Error" in row for row in rows):
            raise LeftOut("it has no score", len(acted))
        if not float(read_text(folder / "result.txt")) >= 1:
            raise LeftOut(FAILED, len(acted))
        instruction = next(filter(None, (row.get("instruction") for row in rows)), None) or instructions(folder.name)
        if not instruction:
            raise LeftOut("it has no instruction; name the folder of its task files in sft.task_dir", len(acted))
        steps, reply = Steps(), None
        before, lack = _first_screen(folder)
        for row in rows:
            if row.get("action") is not None:
                reasoning = _reasoning(row, folder) if row.get("step_num") != reply else ""  # once for each reply
                if before:
                    steps.add(before, partial(_action, row["action"], _WINDOWS if waa else _LINUX), reasoning)
                else:
                    steps.dropped.append(lack)
            name = row.get("screenshot") or row.get("screenshot_file") or row.get("initial_state")
            before, lack, reply = StoredScreen(named_in(folder, name)) if name else None, NO_SCREEN, row.get("step_num")
        return steps.read(folder.name, instruction)


def _last_attempt(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """A task that is run again appends its rows to the same file, and counts its steps afresh."""
    start = last = 0
    for place, row in enumerate(rows):
        if (number := row.get("step_num")) is not None:
            if place and (number < last or not number or "Error" in rows[place - 1] or rows[place - 1].get("done")):
                start = place
            last = number
    return rows[start:]


def _first_screen(folder: Path) -> tuple[StoredScreen | None, str]:
    """With the reason to give if there is none."""
    for name in _FIRST_SCREENS:
        if (folder / name).is_file():
            return StoredScreen(folder / name), ""
    if not (video := folder / "recording.mp4").is_file():
        return None, "the screen before it was not saved"
    if not can_decode():
        return None, "the screen before it is only in recording.mp4; install the recordings extra"
    return VideoFrame(video, 0), ""


def _action(written: object, code: PyAutoGui, frame: Frame) -> a.Action:
    match written:
        case str(text) | {"command": str(text)} | {"action_space": "pyautogui", "action": str(text)}:
            return code.action(text, frame)
    raise a.InvalidAction("only the pyautogui action space is read")


def _reasoning(row: dict[str, Any], folder: Path) -> str:
    """What the reply says before its code."""
    reply = row.get("response")
    if isinstance(plan := row.get("plan_result"), str) and (file := folder / Path(plan).name).is_file():
        reply = file.read_text(errors="replace").removeprefix("No data available")  # WAA saves it in the locale's code
    if not isinstance(reply, str):
        return str(row.get("natural_language_action") or "")
    return reasoning_of(reply) or (reply.partition("```")[0] if "```" in reply else "")
