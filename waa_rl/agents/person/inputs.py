"""What the person has done on the page and the desktop has not yet seen, merged into whole actions."""

import time
from collections import deque
from dataclasses import dataclass, replace

from waa_rl.actions import types as a
from waa_rl.limits import MAX_NOTCHES, MAX_TEXT

_HOLD_SECONDS: dict[type[a.Action], float] = {a.Type: 0.7, a.Click: 0.4, a.DoubleClick: 0.3, a.Scroll: 0.4}
"""How long an action waits for more of itself."""


@dataclass(frozen=True)
class Input:
    action: a.Action
    note: str = ""
    repeats: bool = False
    """The browser counts this click as one with the click before it."""


def notes(first: str, second: str) -> str:
    return f"{first} {second}".strip()


def longer_text(first: a.Action | None, second: a.Action | None) -> a.Type | None:
    if isinstance(first, a.Type) and isinstance(second, a.Type) and len(first.text + second.text) <= MAX_TEXT:
        return a.Type(first.text + second.text)
    return None


class Inputs:
    def __init__(self) -> None:
        self.waiting: deque[Input] = deque()
        self._added_at = 0.0

    def add(self, new: Input) -> None:
        self._added_at = time.monotonic()
        if self.waiting and (merged := _merged(self.waiting[-1].action, new)) is not None:
            last = self.waiting.pop()
            self.waiting.extend(replace(last, action=action, note=notes(last.note, new.note)) for action in merged)
        else:
            self.waiting.append(new)

    def seconds_to_next(self) -> float | None:
        """Until the first can be taken. None if there is none."""
        if not self.waiting:
            return None
        hold = 0 if len(self.waiting) > 1 else _HOLD_SECONDS.get(type(self.waiting[0].action), 0)
        return max(0.0, self._added_at + hold - time.monotonic())


def _merged(last: a.Action, new: Input) -> list[a.Action] | None:
    """What takes the place of both, if they are one gesture."""
    match last, new.action:
        case a.Type(text), a.Key(("backspace",)):
            return [a.Type(text[:-1])] if text[:-1] else []
        case a.Click(x, y), a.Click() if new.repeats:
            return [a.DoubleClick(x, y)]
        case a.DoubleClick(x, y), a.Click() if new.repeats:
            return [a.TripleClick(x, y)]
        case a.Scroll() as before, a.Scroll() as more if before.direction == more.direction:
            return [replace(before, notches=min(before.notches + more.notches, MAX_NOTCHES))]
    return [typed] if (typed := longer_text(last, new.action)) else None
