"""UI-TARS: `Thought: ...`, then `Action: click(start_box='(x,y)')`."""

import re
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

_CLICKS = {"click": a.Click, "left_double": a.DoubleClick, "right_single": a.RightClick}
_BARE = {"wait": a.Wait, "finished": a.Done, "call_user": a.Fail}
_NAMES = {kind: name for name, kind in (_CLICKS | _BARE).items()}
_START = ("start_box", "point", "start_point")
_END = ("end_box", "end_point")

_DESCRIPTION = """\
You operate a desktop computer. Reply with a line that starts with "Thought:", then exactly one line like these:
Action: click(start_box='(120,45)')
Action: left_double(start_box='(120,45)')
Action: right_single(start_box='(120,45)')
Action: drag(start_box='(120,45)', end_box='(60,90)')
Action: scroll(start_box='(120,45)', direction='down')
Action: type(content='hello\\n')
Action: hotkey(key='ctrl s')
Action: wait()
Action: finished()
Action: call_user()
A final \\n presses Enter. finished ends a finished task, call_user an impossible one. """


class UiTars(Dialect):
    def describe(self, frame: Frame) -> str:
        return _DESCRIPTION + self.space.describe(frame)

    def _find(self, reply: str, frame: Frame) -> list[a.Action]:
        actions = []
        for name, arguments in find_calls(reply, "|".join([*_CLICKS, *_BARE, "drag|scroll|type|hotkey"])):
            actions.append(self._build(name, arguments, frame))
            refuse_leftovers(name, arguments)
        return actions

    def _point(self, arguments: Arguments, keys: tuple[str, ...], frame: Frame) -> a.Point:
        text = take_text(arguments, next((key for key in keys if key in arguments), keys[0]))
        match [float(number) for number in re.findall(r"-?[0-9]+(?:\.[0-9]+)?", text)]:
            case [x, y]:
                return self.space.read(x, y, frame)
            case [left, top, right, bottom]:
                return self.space.read((left + right) / 2, (top + bottom) / 2, frame)
        raise a.InvalidAction("a point needs two numbers, a box four")

    def _build(self, name: str, arguments: Arguments, frame: Frame) -> a.Action:
        if name in _CLICKS:
            return cast(a.Action, _CLICKS[name](*self._point(arguments, _START, frame)))
        if name == "drag":
            return a.Drag(*self._point(arguments, _START, frame), *self._point(arguments, _END, frame))
        if name == "scroll":
            direction = cast(a.Direction, take_text(arguments, "direction").lower())
            notches = take_count(arguments, "notches", a.DEFAULT_NOTCHES)
            return a.Scroll(*self._point(arguments, _START, frame), direction, notches)
        if name == "type":
            return a.Type(take_text(arguments, "content"))
        if name == "hotkey":
            words = take_text(arguments, "key").split()
            return a.Key(split_chord(words[0]) if len(words) == 1 else tuple(words))
        if name == "finished":
            arguments.pop("content", None)
        return cast(a.Action, _BARE[name]())

    def render(self, action: a.Action, frame: Frame) -> str:
        def box(x: int, y: int) -> str:
            return "'({},{})'".format(*self.space.write(x, y, frame))

        match action:
            case a.Click(x, y) | a.DoubleClick(x, y) | a.RightClick(x, y):
                call = f"{_NAMES[type(action)]}(start_box={box(x, y)})"
            case a.Drag(x, y, end_x, end_y):
                call = f"drag(start_box={box(x, y)}, end_box={box(end_x, end_y)})"
            case a.Scroll(x, y, direction, notches):
                amount = "" if notches == a.DEFAULT_NOTCHES else f", notches={notches}"
                call = f"scroll(start_box={box(x, y)}, direction='{direction}'{amount})"
            case a.Type(text):
                call = "type(content={})".format(quote(text, "'"))
            case a.Key(keys):
                call = "hotkey(key={})".format(quote(" ".join(keys), "'"))
            case a.Wait() | a.Done() | a.Fail():
                call = f"{_NAMES[type(action)]}()"
            case _:
                assert_never(action)
        return f"Action: {call}"
