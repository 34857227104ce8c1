"""Writes actions and clean-up as Python source for the guest. A model's text enters it only as a literal."""

import re
from types import ModuleType

from waa_rl.actions import types as a
from waa_rl.actions.held import NOTHING, Held
from waa_rl.actions.keys import MODIFIERS
from waa_rl.envs.waa.in_guest import downloads, foreground, keyboard, source_of, windows

WHEEL_UNITS_PER_NOTCH = 120  # on Windows pyautogui scrolls in raw wheel units
_SECONDS_PER_KEY = 0.01
_SECONDS_PER_PASTE = 0.8  # lets the program read the clipboard before the next piece replaces it

# Names do not outlive a call in the guest, and a restart turns its fail-safe back on.
_PRELUDE = ("import time", "import pyautogui", "pyautogui.FAILSAFE = False")
KEYBOARD = source_of(keyboard) + "keyboard = keyboard_for(pyautogui)"
_CLICKS = {
    a.Click: "click",
    a.DoubleClick: "doubleClick",
    a.TripleClick: "tripleClick",
    a.RightClick: "rightClick",
    a.MiddleClick: "middleClick",
}
_SLOWLY = "duration=0.4"  # programs begin a drag only after they have seen the cursor move


def _program(module: ModuleType, *arguments: object) -> list[str]:
    """Build a command for `/execute`, which runs the module as a process of its own and returns what it prints."""
    return ["python", "-c", source_of(module) + f"main(*{arguments!a})"]


def end_windows(seconds: float, spared: list[str]) -> list[str]:
    return _program(windows, seconds, spared)


def front_window() -> list[str]:
    return _program(foreground)


def move_away(paths: list[str], seconds: float) -> list[str]:
    return _program(downloads, paths, seconds)


def off_corners(point: a.Point, size: a.Size) -> a.Point:
    """Move a point off the screen's corners, which trip the pyautogui fail-safe that evaluators leave on."""
    x, y = min(point[0], size[0] - 1), min(point[1], size[1] - 1)
    if x in (0, size[0] - 1) and y in (0, size[1] - 1):
        return (1 if x == 0 else x - 1), (1 if y == 0 else y - 1)
    return x, y


def park_command(point: a.Point) -> str:
    """Move the cursor, and release the modifiers and the button, which a killed process may have left down."""
    move = "pyautogui.moveTo({:d}, {:d})".format(*point)
    key_ups = [f"pyautogui.keyUp({key!a}, _pause=False)" for key in MODIFIERS]
    return "\n".join([*_PRELUDE, move, *key_ups, "pyautogui.mouseUp(_pause=False)"])


def release_command(held: Held) -> str:
    mouse_up = ["pyautogui.mouseUp()"] if held.button else []
    key_ups = [f"keyboard.keyUp({key!a})" for key in reversed(held.keys)]
    return "\n".join([*_PRELUDE, *mouse_up, KEYBOARD, *key_ups])


def command(action: a.Action, screenshot: a.Size, desktop: a.Size, held: Held = NOTHING) -> str:
    """Write an action as Python. `desktop` is the screen's size in pyautogui, which display scaling can shrink."""
    scaled = [(x * desktop[0] // screenshot[0], y * desktop[1] // screenshot[1]) for x, y in a.points_of(action)]
    points = ["{:d}, {:d}".format(*off_corners(point, desktop)) for point in scaled]
    match action:
        case a.Click() | a.DoubleClick() | a.TripleClick() | a.RightClick() | a.MiddleClick():
            lines = [f"pyautogui.{_CLICKS[type(action)]}({points[0]})"]
        case a.Move() | a.MouseUp():
            lines = [f"pyautogui.moveTo({points[0]}, {_SLOWLY})" if held.button else f"pyautogui.moveTo({points[0]})"]
            lines += ["pyautogui.mouseUp()"] if isinstance(action, a.MouseUp) else []
        case a.MouseDown():
            lines = [f"pyautogui.mouseDown({points[0]})"]
        case a.Drag():
            lines = [f"pyautogui.moveTo({points[0]})", f"pyautogui.dragTo({points[1]}, {_SLOWLY}, button='left')"]
        case a.Scroll(direction=direction, notches=notches):
            units = notches * WHEEL_UNITS_PER_NOTCH * (1 if direction in ("up", "left") else -1)
            wheel = [f"pyautogui.scroll({units:d})"]
            if direction in ("left", "right") and "shift" not in held.keys:  # on Windows hscroll scrolls vertically
                wheel = ["pyautogui.keyDown('shift')", *wheel, "pyautogui.keyUp('shift')"]
            lines = [f"pyautogui.moveTo({points[0]})", *wheel]  # scroll's own x and y do not move the cursor
        case a.Type(text):
            lines = [KEYBOARD, *_typing(text)]
        case a.Key(keys):
            lines = [KEYBOARD, f"keyboard.hotkey({', '.join(map(ascii, keys))})"]
        case a.KeyDown(keys):
            lines = [KEYBOARD, *(f"keyboard.keyDown({key!a})" for key in keys)]
        case a.KeyUp(keys):
            lines = [KEYBOARD, *(f"keyboard.keyUp({key!a})" for key in keys)]
        case a.Wait(seconds):
            lines = [f"time.sleep({seconds:g})"]
        case _:
            raise ValueError(f"{action} is not one input; it has no command")
    return "\n".join([*_PRELUDE, *lines])


def added_seconds(action: a.Action) -> float:
    """A generous limit on the time that typing or waiting adds to a command."""
    if isinstance(action, a.Wait):
        return action.seconds
    pieces = _pieces(action.text) if isinstance(action, a.Type) else []
    return 5 * sum(len(piece) * _SECONDS_PER_KEY if piece.isascii() else _SECONDS_PER_PASTE for piece in pieces)


def await_clipboard(text: str) -> str:
    """Write a loop that waits for the clipboard, as a copy can return before the clipboard has changed."""
    return (
        "for _ in range(100):\n"
        f"    if pyperclip.paste() == {text!a}: break\n"
        "    time.sleep(0.05)\n"
        "else: raise RuntimeError('the clipboard did not take the text')"
    )


def _pieces(text: str) -> list[str]:
    """Split non-ASCII text at newlines and tabs, which must be pressed as keys while the rest is pasted."""
    return [text] if text.isascii() else list(filter(None, re.split(r"([\n\t]+)", text)))


def _typing(text: str) -> list[str]:
    """Write the lines that type the text. A piece that is not all ASCII is pasted, which works on every guest.

    The literals are pure ASCII because the guest prints each command to a console that may not be UTF-8.
    """
    lines = [] if text.isascii() else ["import pyperclip"]
    for piece in _pieces(text):
        if piece.isascii():
            lines.append(f"keyboard.write({piece!a}, interval={_SECONDS_PER_KEY})")
        else:
            lines += [f"pyperclip.copy({piece!a})", await_clipboard(piece)]
            lines += ["keyboard.hotkey('ctrl', 'v')", f"time.sleep({_SECONDS_PER_PASTE})"]
    return lines
