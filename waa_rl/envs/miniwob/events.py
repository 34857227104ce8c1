"""Our actions as the mouse and key events that a browser gets."""

from collections.abc import Iterator, Sequence
from typing import Any

from waa_rl.actions import types as a

Event = tuple[str, dict[str, Any]]

_NOTCH_PIXELS = 20
_DRAG_MOVES = 5
_MODIFIERS = {"alt": 1, "ctrl": 2, "win": 4, "shift": 8}
_NAMED = {  # the DOM's name and Windows' code
    "backspace": ("Backspace", 8),
    "tab": ("Tab", 9),
    "enter": ("Enter", 13),
    "shift": ("Shift", 16),
    "ctrl": ("Control", 17),
    "alt": ("Alt", 18),
    "esc": ("Escape", 27),
    "space": (" ", 32),
    "pageup": ("PageUp", 33),
    "pagedown": ("PageDown", 34),
    "end": ("End", 35),
    "home": ("Home", 36),
    "left": ("ArrowLeft", 37),
    "up": ("ArrowUp", 38),
    "right": ("ArrowRight", 39),
    "down": ("ArrowDown", 40),
    "insert": ("Insert", 45),
    "delete": ("Delete", 46),
    "win": ("Meta", 91),
}
_TYPED = {"\n": "enter", "\t": "tab", " ": "space"}
# A US keyboard's keys that are not letters: without shift, with it, and their codes.
_PLAIN, _SHIFTED = "0123456789;=,-./`[\\]'", ')!@#$%^&*(:+<_>?~{|}"'
_CODES = dict(zip(_PLAIN + _SHIFTED, [*range(48, 58), *range(186, 193), *range(219, 223)] * 2, strict=True))


def move(x: int, y: int) -> Event:
    return _mouse("mouseMoved", x, y)


def _mouse(kind: str, x: int, y: int, **more: Any) -> Event:
    return "Input.dispatchMouseEvent", {"type": kind, "x": x, "y": y, **more}


def _click(x: int, y: int, button: str, number: int) -> list[Event]:
    return [_mouse(kind, x, y, button=button, clickCount=number) for kind in ("mousePressed", "mouseReleased")]


def _chord(keys: Sequence[str]) -> Iterator[Event]:
    held, pressed = 0, []
    for name in keys:
        held |= _MODIFIERS.get(name, 0)
        if name in _NAMED:
            key, code = _NAMED[name]
        elif len(name) == 1:
            code = ord(name.upper()) if name.isascii() and name.isalpha() else _CODES.get(name, 0)
            key = name.upper().translate(str.maketrans(_PLAIN, _SHIFTED)) if held & _MODIFIERS["shift"] else name
        else:  # function and media keys, which no task uses
            key, code = "Unidentified", 0
        text = "\r" if name == "enter" else key if len(key) == 1 else ""
        shift = _MODIFIERS["shift"] if name.isupper() or name in _SHIFTED else 0
        event = {"key": key, "windowsVirtualKeyCode": code, "modifiers": held | shift}
        types = text and not held & ~_MODIFIERS["shift"]
        yield "Input.dispatchKeyEvent", event | ({"type": "keyDown", "text": text} if types else {"type": "rawKeyDown"})
        pressed.append(event)
    for event in reversed(pressed):
        yield "Input.dispatchKeyEvent", event | {"type": "keyUp"}


def events(action: a.Action) -> Iterator[Event]:
    match action:
        case a.Click(x, y) | a.RightClick(x, y):
            yield from (move(x, y), *_click(x, y, "left" if isinstance(action, a.Click) else "right", 1))
        case a.DoubleClick(x, y):
            yield from (move(x, y), *_click(x, y, "left", 1), *_click(x, y, "left", 2))
        case a.Drag(x, y, end_x, end_y):
            yield from (move(x, y), _click(x, y, "left", 1)[0])
            for part in range(1, _DRAG_MOVES + 1):
                point = x + (end_x - x) * part // _DRAG_MOVES, y + (end_y - y) * part // _DRAG_MOVES
                yield _mouse("mouseMoved", *point, button="left", buttons=1)
            yield _click(end_x, end_y, "left", 1)[1]
        case a.Scroll(x, y, direction, notches):
            pixels = notches * _NOTCH_PIXELS * (1 if direction in ("down", "right") else -1)
            across, down = (0, pixels) if direction in ("up", "down") else (pixels, 0)
            yield from (move(x, y), _mouse("mouseWheel", x, y, deltaX=across, deltaY=down))
        case a.Type(text):
            for character in text:
                yield from _chord([_TYPED.get(character, character)])
        case a.Key(keys):
            yield from _chord(keys)
