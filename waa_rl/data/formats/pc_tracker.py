"""PC Tracker, as recorded and as PC Agent-E rewrites it. Each image is from before its action."""

import re
from functools import partial
from pathlib import Path

from waa_rl.actions import gestures
from waa_rl.actions import types as a
from waa_rl.actions.dialects import Frame
from waa_rl.actions.dialects.spaces import ShownPixels
from waa_rl.data.formats.base import FAILED, LeftOut, Read, Recording, Steps, named_in, rows_of, tolerating_damage
from waa_rl.data.stored_screens import StoredScreen
from waa_rl.files import read_text

_DESCRIPTION = re.compile(r"\*\*Description:\*\*(.*?)(?:^\*\*Level|^###|\Z)", re.DOTALL | re.MULTILINE)
_WORDS: dict[str, a.Action] = {"wait": a.Wait(), "finish": a.Done(), "fail": a.Fail()}
_CLICKS = {"click": ("left", 1), "right click": ("right", 1), "double click": ("left", 2)}
_SHAKE = 4  # pixels, by which a hand moves during a click; Windows begins a drag only beyond them


def recording(path: Path) -> Recording:
    return Recording("PC Tracker", _read, path)


def _read(path: Path) -> Read:
    with tolerating_damage():
        rows, steps = rows_of(path), Steps()
        if rows[-1]["action"] != "finish":
            raise LeftOut(FAILED if rows[-1]["action"] == "fail" else "it was not finished", len(rows))
        while rows:
            row = rows.pop(0)
            text = row["action"]
            if text.startswith("press (") and rows[0]["action"].startswith("drag to"):
                text = f"drag from {text.removeprefix('press ')} {rows.pop(0)['action'].removeprefix('drag ')}"
            screen = StoredScreen(named_in(path.parent, row["screenshot"]))
            steps.add(screen, partial(_action, text), row.get("thought"))
        notes = path.with_suffix(".md")
        found = _DESCRIPTION.search(read_text(notes)) if notes.is_file() else None
        return steps.read(path.stem, found and found[1])


def _action(text: str, frame: Frame) -> a.Action:
    if text in _WORDS:
        return _WORDS[text]
    if text.startswith("type text: "):
        return a.Type(text.removeprefix("type text: "))
    if pressed := re.fullmatch(r"press key:? (.+)", text):
        key = gestures.sideless(pressed[1])
        if key in ("ctrl", "shift"):  # all that it records of a Shift-click, or of a chord that it does not know
            raise a.InvalidAction("Ctrl or Shift was pressed alone")
        return a.Type(key) if len(key) == 1 else a.Key((key,))
    if chord := re.fullmatch(r"hotkey \((.+)\)", text):
        return a.Key(tuple(map(gestures.sideless, chord[1].split(", "))))
    point = partial(ShownPixels().read, frame=frame)
    match text.partition(" (")[0], [float(number) for number in re.findall(r"-?\d+(?:\.\d+)?", text)]:
        case name, [x, y] if name in _CLICKS:
            return gestures.click(point(x, y), *_CLICKS[name])
        case "drag from", [x, y, end_x, end_y]:
            still = max(abs(end_x - x), abs(end_y - y)) <= _SHAKE
            return a.Click(*point(x, y)) if still else a.Drag(*point(x, y), *point(end_x, end_y))
        case "scroll", [*right, up] if len(right) < 2:
            return gestures.combined(gestures.wheel(frame.under_wheel(), sum(right), -up))
    raise a.InvalidAction("PC Tracker has no such action")
