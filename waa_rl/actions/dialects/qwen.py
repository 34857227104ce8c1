"""The `computer_use` tool call of Qwen2.5-VL and Qwen3-VL."""

import json
import re
from typing import Any, assert_never, cast

from waa_rl.actions import types as a
from waa_rl.actions.dialects.base import Dialect, Frame
from waa_rl.actions.keys import split_chord

_CLICKS = {"left_click": a.Click, "double_click": a.DoubleClick, "right_click": a.RightClick}
_NAMES = {kind: name for name, kind in _CLICKS.items()}
_PIXELS_PER_NOTCH = 120
_DIRECTIONS: dict[str, tuple[a.Direction, a.Direction]] = {  # for a negative and a positive amount
    "scroll": ("down", "up"),
    "hscroll": ("left", "right"),
}
_PARAMETERS = {
    "action": {
        "type": "string",
        "enum": [*_CLICKS, "left_click_drag", *_DIRECTIONS, "type", "key", "wait", "terminate"],
    },
    "coordinate": {"type": "array", "description": "[x, y] to click or scroll at, or where a drag ends."},
    "start_coordinate": {"type": "array", "description": "[x, y] where a drag begins."},
    "pixels": {"type": "number", "description": "How far to scroll: 120 a notch, positive is up or right."},
    "text": {"type": "string", "description": "What to type."},
    "keys": {"type": "array", "description": "The keys to press together."},
    "status": {"type": "string", "enum": ["success", "failure"], "description": "For terminate."},
}


class QwenToolCall(Dialect):
    def describe(self, frame: Frame) -> str:
        function = {
            "name": "computer_use",
            "description": f"Operate the desktop's mouse and keyboard. {self.space.describe(frame)}",
            "parameters": {"type": "object", "properties": _PARAMETERS, "required": ["action"]},
        }
        return (
            "You operate a desktop computer through this tool:\n"
            f"<tools>\n{json.dumps({'type': 'function', 'function': function})}\n</tools>\n"
            f"Reply with exactly one call, like this:\n{_envelope(action='left_click', coordinate=[120, 45])}"
        )

    def _find(self, reply: str, frame: Frame) -> list[a.Action]:
        actions = []
        position = 0
        while opening := re.compile(r"<tool_call>\s*").search(reply, position):
            try:
                call, position = json.JSONDecoder(strict=False).raw_decode(reply, opening.end())
            except (ValueError, RecursionError) as error:
                raise a.InvalidAction("the tool call is not valid JSON, or is cut off") from error
            match call:
                case {"name": "computer_use", "arguments": {"action": str(name), **arguments}}:
                    actions.append(self._build(name, arguments, frame))
                case _:
                    raise a.InvalidAction("the tool call is not a computer_use call with an action")
        return actions

    def _point(self, value: object, frame: Frame) -> a.Point:
        """Qwen leaves a coordinate out to mean the place where the pointer is."""
        if value is None and frame.pointer is not None:
            return frame.pointer
        if not isinstance(value, list) or len(value) != 2:
            raise a.InvalidAction("a coordinate must be [x, y]")
        return self.space.read(value[0], value[1], frame)

    def _build(self, name: str, arguments: dict[Any, Any], frame: Frame) -> a.Action:
        coordinate = arguments.get("coordinate")
        match name, arguments:
            case _ if name in _CLICKS:
                return cast(a.Action, _CLICKS[name](*self._point(coordinate, frame)))
            case "left_click_drag", {"coordinate": list()}:
                start = self._point(arguments.get("start_coordinate"), frame)
                return a.Drag(*start, *self._point(coordinate, frame))
            case "scroll" | "hscroll", {"pixels": int(pixels) | float(pixels)} if 0 < abs(pixels) < 1e9:
                centre = frame.screen[0] // 2, frame.screen[1] // 2
                point = (frame.pointer or centre) if coordinate is None else self._point(coordinate, frame)
                notches = min(max(round(abs(pixels) / _PIXELS_PER_NOTCH), 1), a.MAX_NOTCHES)
                return a.Scroll(*point, _DIRECTIONS[name][pixels > 0], notches)
            case "type", {"text": str(text)}:
                return a.Type(text)
            case "key", {"keys": [str(chord)] | str(chord)}:
                return a.Key(split_chord(chord))
            case "key", {"keys": list(keys)}:
                return a.Key(tuple(keys))
            case "wait", _:
                return a.Wait()
            case "terminate", {"status": "success" | "failure" as status}:
                return a.Done() if status == "success" else a.Fail()
        raise a.InvalidAction(f"{name[:40]!r} is not an offered action, or lacks its arguments")

    def render(self, action: a.Action, frame: Frame) -> str:
        points = [self.space.write(x, y, frame) for x, y in a.points_of(action)]
        match action:
            case a.Click() | a.DoubleClick() | a.RightClick():
                return _envelope(action=_NAMES[type(action)], coordinate=points[0])
            case a.Drag():
                return _envelope(action="left_click_drag", start_coordinate=points[0], coordinate=points[1])
            case a.Scroll(direction=direction, notches=notches):
                name = "scroll" if direction in _DIRECTIONS["scroll"] else "hscroll"
                pixels = notches * _PIXELS_PER_NOTCH * (1 if direction == _DIRECTIONS[name][1] else -1)
                return _envelope(action=name, coordinate=points[0], pixels=pixels)
            case a.Type(text):
                return _envelope(action="type", text=text)
            case a.Key(keys):
                return _envelope(action="key", keys=keys)
            case a.Wait():
                return _envelope(action="wait")
            case a.Done() | a.Fail():
                return _envelope(action="terminate", status="success" if action == a.Done() else "failure")
            case _:
                assert_never(action)


def _envelope(**arguments: object) -> str:
    call = json.dumps({"name": "computer_use", "arguments": arguments}, ensure_ascii=False)
    return f"<tool_call>\n{call}\n</tool_call>"
