"""Actions as Python for the guest's `/execute_windows`. Model text enters only as a literal."""

import re

from waa_rl.actions import types as a

WHEEL_UNITS_PER_NOTCH = 120  # on Windows pyautogui scrolls in raw wheel units
_SECONDS_PER_KEY = 0.01
_SECONDS_PER_PASTE = 0.8  # lets the program read the clipboard before the next piece replaces it

LOCK_SCREEN_QUERY = ["tasklist", "/NH", "/FI", "IMAGENAME eq LogonUI.exe"]
TITLE_QUERY = ["python", "-c", "import json, pygetwindow; print(json.dumps(pygetwindow.getActiveWindowTitle()))"]

# Names do not outlive a call in the guest, and a restart turns its fail-safe back on.
_PRELUDE = ("import time", "import pyautogui", "pyautogui.FAILSAFE = False")
_CLICKS = {a.Click: "click", a.DoubleClick: "doubleClick", a.RightClick: "rightClick"}


def off_corners(point: a.Point, size: a.Size) -> a.Point:
    """The nearest point that is no corner. Evaluators send keys with the fail-safe on, which a corner trips."""
    x, y = min(point[0], size[0] - 1), min(point[1], size[1] - 1)
    if x in (0, size[0] - 1) and y in (0, size[1] - 1):
        return (1 if x == 0 else x - 1), (1 if y == 0 else y - 1)
    return x, y


def move_command(point: a.Point) -> str:
    return "\n".join([*_PRELUDE, "pyautogui.moveTo({:d}, {:d})".format(*point)])


def command(action: a.Action, screenshot: a.Size, desktop: a.Size) -> str:
    """`desktop` is pyautogui's idea of the screen's size, which display scaling can make smaller."""
    scaled = [(x * desktop[0] // screenshot[0], y * desktop[1] // screenshot[1]) for x, y in a.points_of(action)]
    points = ["{:d}, {:d}".format(*off_corners(point, desktop)) for point in scaled]
    match action:
        case a.Click() | a.DoubleClick() | a.RightClick():
            lines = [f"pyautogui.{_CLICKS[type(action)]}({points[0]})"]
        case a.Drag():  # slowly, as programs begin a drag only after they have seen the pointer move
            lines = [f"pyautogui.moveTo({points[0]})", f"pyautogui.dragTo({points[1]}, duration=0.4, button='left')"]
        case a.Scroll(direction=direction, notches=notches):
            units = notches * WHEEL_UNITS_PER_NOTCH * (1 if direction in ("up", "left") else -1)
            wheel = [f"pyautogui.scroll({units:d})"]
            if direction in ("left", "right"):  # on Windows hscroll scrolls vertically
                wheel = ["pyautogui.keyDown('shift')", *wheel, "pyautogui.keyUp('shift')"]
            lines = [f"pyautogui.moveTo({points[0]})", *wheel]  # scroll's own x and y do not move the pointer
        case a.Type(text):
            lines = _typing(text)
        case a.Key(keys):
            lines = [f"pyautogui.hotkey({', '.join(map(ascii, keys))})"]
        case a.Wait():
            lines = ["time.sleep(1)"]
        case _:
            raise ValueError(f"{action} ends an episode; it has no command")
    return "\n".join([*_PRELUDE, *lines])


def typing_seconds(text: str) -> float:
    """A generous limit on the time that typing `text` adds to a command."""
    return 5 * sum(len(piece) * _SECONDS_PER_KEY if piece.isascii() else _SECONDS_PER_PASTE for piece in _pieces(text))


def await_clipboard(text: str) -> str:
    """A copy can return before the clipboard has changed, and a paste would then type what it held before."""
    return (
        "for _ in range(100):\n"
        f"    if pyperclip.paste() == {text!a}: break\n"
        "    time.sleep(0.05)\n"
        "else: raise RuntimeError('the clipboard did not take the text')"
    )


def _pieces(text: str) -> list[str]:
    """Newlines and tabs stand apart from what is pasted, as they must arrive as keys."""
    return [text] if text.isascii() else list(filter(None, re.split(r"([\n\t]+)", text)))


def _typing(text: str) -> list[str]:
    """pyautogui silently drops what is not ASCII, so a piece with any of that is pasted.

    The literals are pure ASCII because the guest prints each command to a console that may not be UTF-8.
    """
    lines = [] if text.isascii() else ["import pyperclip"]
    for piece in _pieces(text):
        if piece.isascii():
            lines.append(f"pyautogui.write({piece!a}, interval={_SECONDS_PER_KEY})")
        else:
            lines += [f"pyperclip.copy({piece!a})", await_clipboard(piece)]
            lines += ["pyautogui.hotkey('ctrl', 'v')", f"time.sleep({_SECONDS_PER_PASTE})"]
    return lines
