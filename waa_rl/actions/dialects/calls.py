"""`CLICK(x=0.5, y=0.3)` and its family."""

from typing import assert_never, cast

from waa_rl.actions import types as a
from waa_rl.actions.dialects.base import Dialect, Frame
from waa_rl.actions.dialects.syntax import (
    Arguments,
    find_calls,
    quote,
    refuse_leftovers,
    take_count,
    take_text,
)
from waa_rl.actions.keys import split_chord

_CLICKS = {"click": a.Click, "double_click": a.DoubleClick, "right_click": a.RightClick}
_BARE = {"wait": a.Wait, "done": a.Done, "fail": a.Fail}
_NAMES = {kind: name.upper() for name, kind in (_CLICKS | _BARE).items()}

_DESCRIPTION = """\
You operate a desktop computer. Reply with exactly one action, on a line of its own, like these:
CLICK(x=0.52, y=0.31)
DOUBLE_CLICK(x=0.52, y=0.31)
RIGHT_CLICK(x=0.52, y=0.31)
DRAG(x=0.1, y=0.2, end_x=0.7, end_y=0.2)
SCROLL(x=0.5, y=0.5, direction="down")
TYPE(text="hello")
KEY(key="ctrl+s")
WAIT()
DONE()
FAIL()
DONE ends a finished task, FAIL an impossible one. """


class Calls(Dialect):
    def describe(self, frame: Frame) -> str:
        return _DESCRIPTION + self.space.describe(frame)

    def _find(self, reply: str, frame: Frame) -> list[a.Action]:
        actions = []
        for name, arguments in find_calls(reply, "|".join([*_CLICKS, *_BARE, "drag|scroll|type|key"])):
            actions.append(self._build(name, arguments, frame))
            refuse_leftovers(name, arguments)
        return actions

    def _build(self, name: str, arguments: Arguments, frame: Frame) -> a.Action:
        def point(prefix: str = "") -> a.Point:
            return self.space.read(arguments.pop(f"{prefix}x", None), arguments.pop(f"{prefix}y", None), frame)

        if name in _CLICKS:
            return cast(a.Action, _CLICKS[name](*point()))
        if name == "drag":
            return a.Drag(*point(), *point("end_"))
        if name == "scroll":
            direction = cast(a.Direction, take_text(arguments, "direction").lower())
            return a.Scroll(*point(), direction, take_count(arguments, "notches", a.DEFAULT_NOTCHES))
        if name == "type":
            return a.Type(take_text(arguments, "text"))
        if name == "key":
            return a.Key(split_chord(take_text(arguments, "key")))
        return cast(a.Action, _BARE[name]())

    def render(self, action: a.Action, frame: Frame) -> str:
        def point(x: int, y: int, prefix: str = "") -> str:
            return "{0}x={1}, {0}y={2}".format(prefix, *self.space.write(x, y, frame))

        match action:
            case a.Click(x, y) | a.DoubleClick(x, y) | a.RightClick(x, y):
                return f"{_NAMES[type(action)]}({point(x, y)})"
            case a.Drag(x, y, end_x, end_y):
                return f"DRAG({point(x, y)}, {point(end_x, end_y, 'end_')})"
            case a.Scroll(x, y, direction, notches):
                amount = "" if notches == a.DEFAULT_NOTCHES else f", notches={notches}"
                return f'SCROLL({point(x, y)}, direction="{direction}"{amount})'
            case a.Type(text):
                return "TYPE(text={})".format(quote(text, '"'))
            case a.Key(keys):
                return "KEY(key={})".format(quote("+".join(keys), '"'))
            case a.Wait() | a.Done() | a.Fail():
                return f"{_NAMES[type(action)]}()"
            case _:
                assert_never(action)
