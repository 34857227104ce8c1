"""The typed actions. Coordinates are whole pixels of the real screen, from its top left corner."""

import unicodedata
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Literal, get_args

from waa_rl.actions.keys import KEY_NAMES, key_name

Point = tuple[int, int]
Size = tuple[int, int]
Direction = Literal["up", "down", "left", "right"]

DEFAULT_NOTCHES = 3
MAX_NOTCHES = 30
MAX_TEXT = 4000
MAX_CHORD = 5


class InvalidAction(ValueError):
    """Text or values that make no action. The message says why."""


@dataclass(frozen=True)
class _AtPoint:
    x: int
    y: int

    def __post_init__(self) -> None:
        _check_pixels(self.x, self.y)


@dataclass(frozen=True)
class Click(_AtPoint):
    pass


@dataclass(frozen=True)
class DoubleClick(_AtPoint):
    pass


@dataclass(frozen=True)
class RightClick(_AtPoint):
    pass


@dataclass(frozen=True)
class Drag(_AtPoint):
    end_x: int
    end_y: int

    def __post_init__(self) -> None:
        _check_pixels(self.x, self.y, self.end_x, self.end_y)


@dataclass(frozen=True)
class Scroll(_AtPoint):
    direction: Direction
    notches: int = DEFAULT_NOTCHES

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.direction not in get_args(Direction):
            raise InvalidAction("the scroll direction must be up, down, left or right")
        if type(self.notches) is not int or not 1 <= self.notches <= MAX_NOTCHES:
            raise InvalidAction(f"a scroll is 1 to {MAX_NOTCHES} notches")


@dataclass(frozen=True)
class Type:
    """Type text at the caret. A newline presses Enter and a tab presses Tab."""

    text: str

    def __post_init__(self) -> None:
        if not isinstance(self.text, str) or not 0 < len(self.text) <= MAX_TEXT:
            raise InvalidAction(f"typed text must be a string of 1 to {MAX_TEXT} characters")
        if any(unicodedata.category(c) in ("Cc", "Cs") and c not in "\n\t" for c in self.text):
            raise InvalidAction("the text holds a control character that cannot be typed")


@dataclass(frozen=True)
class Key:
    """Hold keys down in order and release them in reverse. Names are normalised: Control becomes ctrl."""

    keys: tuple[str, ...]

    def __post_init__(self) -> None:
        if not isinstance(self.keys, tuple | list) or not 0 < len(self.keys) <= MAX_CHORD:
            raise InvalidAction(f"a chord is a list of 1 to {MAX_CHORD} keys")
        names = tuple(key_name(str(key)) for key in self.keys)
        for name in names:
            if name not in KEY_NAMES:  # pyautogui would drop it and report success
                raise InvalidAction(f"unknown key {name!r}")
        object.__setattr__(self, "keys", names)


@dataclass(frozen=True)
class Wait:
    pass


@dataclass(frozen=True)
class Done:
    pass


@dataclass(frozen=True)
class Fail:
    """Declare that the task cannot be done."""


Action = Click | DoubleClick | RightClick | Drag | Scroll | Type | Key | Wait | Done | Fail

_BY_NAME: dict[str, type[Action]] = {
    "click": Click,
    "double_click": DoubleClick,
    "right_click": RightClick,
    "drag": Drag,
    "scroll": Scroll,
    "type": Type,
    "key": Key,
    "wait": Wait,
    "done": Done,
    "fail": Fail,
}
_NAMES = {kind: name for name, kind in _BY_NAME.items()}


def _check_pixels(*values: object) -> None:
    if not all(type(value) is int and value >= 0 for value in values):
        raise InvalidAction("coordinates must be whole pixels, 0 or more")


def points_of(action: Action | None) -> list[Point]:
    """The points that the pointer visits, in order."""
    if isinstance(action, Drag):
        return [(action.x, action.y), (action.end_x, action.end_y)]
    return [(action.x, action.y)] if isinstance(action, _AtPoint) else []


def to_record(action: Action) -> dict[str, Any]:
    """The stored form, which depends on no dialect."""
    return {"type": _NAMES[type(action)], **asdict(action)}


def from_record(record: Mapping[str, Any]) -> Action:
    fields = dict(record)
    name = str(fields.pop("type", None))
    if name not in _BY_NAME:
        raise InvalidAction(f"'type' must be one of {', '.join(_BY_NAME)}")
    try:
        return _BY_NAME[name](**fields)
    except TypeError as error:
        takes = ", ".join(_BY_NAME[name].__dataclass_fields__) or "no fields"
        raise InvalidAction(f"{name} takes {takes}") from error
