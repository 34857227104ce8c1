"""Building our actions from the terms that other tools and APIs use. Each function returns or raises InvalidAction."""

import re
from collections.abc import Iterable

from waa_rl.actions import types as a
from waa_rl.limits import MAX_NOTCHES, MAX_TEXT

_CLICKS: dict[tuple[str, int], type[a.Click | a.DoubleClick | a.TripleClick | a.RightClick | a.MiddleClick]] = {
    ("left", 1): a.Click,
    ("left", 2): a.DoubleClick,
    ("left", 3): a.TripleClick,
    ("right", 1): a.RightClick,
    ("middle", 1): a.MiddleClick,
}


def click(point: a.Point, button: object = "left", clicks: object = 1) -> a.Action:
    for (name, count), kind in _CLICKS.items():
        if (name, count) == (button, clicks):
            return kind(*point)
    raise a.InvalidAction("no action has that button and number of clicks")


def left_only(button: object) -> None:
    if button != "left":
        raise a.InvalidAction("only the left button can be held")


def sideless(key: str) -> str:
    """pynput and X11 tell the two keys of a pair apart, as `ctrl_l` and `Super_R`."""
    return re.sub(r"(?i)(?<=\w)_(l|r|gr)$", "", key)


def wheel(point: a.Point, right: float, down: float) -> list[a.Action]:
    """In notches, of which a part counts as one."""
    axes: tuple[tuple[float, a.Direction, a.Direction], ...] = (down, "down", "up"), (right, "right", "left")
    return [
        a.Scroll(*point, forth if amount > 0 else back, min(max(round(abs(amount)), 1), MAX_NOTCHES))
        for amount, forth, back in axes
        if amount
    ]


def holding(keys: Iterable[str], actions: list[a.Action]) -> list[a.Action]:
    held = tuple(map(sideless, keys))
    return [a.KeyDown(held), *actions, a.KeyUp(held[::-1])] if held else actions


def combined(actions: Iterable[a.Action]) -> a.Action:
    """One action for these, in the fewest parts, as a model would write it."""
    parts: list[a.Action] = []
    for action in actions:
        parts.append(action)
        while (shorter := _shortened(parts)) is not None:
            parts = shorter
    return a.joined(parts)


def _shortened(parts: list[a.Action]) -> list[a.Action] | None:
    match parts:
        case [*rest, a.Move(x, y), last] if a.points_of(last)[:1] == [(x, y)]:
            return [*rest, last]
        case [*rest, a.MouseDown(x, y), a.MouseUp(end_x, end_y)]:
            return [*rest, a.Click(x, y) if (x, y) == (end_x, end_y) else a.Drag(x, y, end_x, end_y)]
        case [*rest, a.Type(first), a.Type(second)] if len(first + second) <= MAX_TEXT:
            return [*rest, a.Type(first + second)]
        case [*rest, a.KeyDown(down), a.KeyUp(up)] if down == up:
            return [*rest, a.Key(down)]
        case [*rest, a.KeyDown(down), a.Key(keys), a.KeyUp(up)] if down == up:
            return [*rest, a.Key((*down, *keys))]
    return None
