"""`CLICK(on="Save")`: the calls dialect, with names for points. The frame says where each name is."""

from waa_rl.actions.dialects.base import Frame
from waa_rl.actions.dialects.calls import Calls
from waa_rl.actions.dialects.syntax import Arguments, quote, take_text
from waa_rl.actions.types import InvalidAction, Point

NAMES = "names"
"""The value of `policy.dialect`."""

_KEYS = {"": "on", "end_": "to"}


class Names(Calls):
    """A point with no name is written as two fractions."""

    def describe(self, frame: Frame, *, complete: bool = False) -> str:
        named = 'In place of x and y, name what you aim at: CLICK(on="Save"), DRAG(on="a.txt", to="Trash").'
        return f"{super().describe(frame, complete=complete)} {named}"

    def _read_point(self, arguments: Arguments, prefix: str, frame: Frame) -> Point:
        if _KEYS[prefix] not in arguments:
            return super()._read_point(arguments, prefix, frame)
        if not (name := take_text(arguments, _KEYS[prefix])).strip():
            raise InvalidAction("the name is empty")
        try:
            return frame.places[name]
        except KeyError:
            raise InvalidAction("the name was not found on the screen") from None

    def _write_point(self, point: Point, prefix: str, frame: Frame) -> str:
        for name, place in frame.places.items():
            if place == point:
                return f"{_KEYS[prefix]}=" + quote(name, '"')
        return super()._write_point(point, prefix, frame)
