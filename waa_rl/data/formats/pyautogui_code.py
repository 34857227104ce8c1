"""The pyautogui code in which WAA, OSWorld and AgentNet write actions. It is parsed, and never run."""

import ast
import warnings
from dataclasses import dataclass
from typing import Any

from waa_rl.actions import gestures
from waa_rl.actions import types as a
from waa_rl.actions.dialects import Frame, values
from waa_rl.actions.dialects.python_syntax import literal
from waa_rl.actions.dialects.spaces import Space
from waa_rl.limits import MAX_WAIT

_WORDS: dict[str, a.Action] = {"WAIT": a.Wait(), "DONE": a.Done(), "FAIL": a.Fail()}
_CLICKS = {
    "leftClick": ("left", 1),
    "rightClick": ("right", 1),
    "middleClick": ("middle", 1),
    "doubleClick": ("left", 2),
    "tripleClick": ("left", 3),
}
_POSITIONAL = {
    "click": ("x", "y", "clicks", "interval", "button"),
    **dict.fromkeys((*_CLICKS, "moveTo"), ("x", "y")),
    "dragTo": ("x", "y", "duration", "tween", "button"),
    **dict.fromkeys(("mouseDown", "mouseUp"), ("x", "y", "button")),
    **dict.fromkeys(("scroll", "vscroll", "hscroll"), ("clicks", "x", "y")),
    **dict.fromkeys(("write", "typewrite"), ("message",)),
    "press": ("keys", "presses"),
    "hotkey": (),
    **dict.fromkeys(("keyDown", "keyUp"), ("key",)),
    **dict.fromkeys(("sleep", "wait"), ("seconds",)),
    "terminate": ("status",),
}
_TIMING = "duration", "interval", "tween", "_pause"
_MOST_REPEATS = 100


@dataclass(frozen=True)
class PyAutoGui:
    space: Space
    units_per_notch: int
    """On Windows pyautogui scrolls by raw wheel units, and elsewhere by notches."""

    def action(self, code: str, frame: Frame) -> a.Action:
        if code.strip() in _WORDS:
            return _WORDS[code.strip()]
        try:
            with warnings.catch_warnings(action="ignore"):  # of the unknown escapes in a Windows path
                statements = ast.parse(code.strip()).body
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            raise a.InvalidAction("the code is not Python") from error
        actions: list[a.Action] = []
        for statement in statements:
            for action in self._statement(statement, frame):
                actions.append(action)
                frame = frame.after(action)
        # A pause between two calls is the script's way to let the screen settle, which a desktop does by itself.
        return gestures.combined([action for action in actions if action != a.Wait()] or actions[:1])

    def _statement(self, statement: ast.stmt, frame: Frame) -> list[a.Action]:
        match statement:
            case ast.Import() | ast.Expr(ast.Constant()) | ast.Assign([ast.Attribute(ast.Name("pyautogui"))]):
                return []
            case ast.Expr(ast.Call(ast.Attribute(ast.Name("pyautogui" | "computer" | "time"), name), args, keywords)):
                name = "tripleClick" if name == "triple_click" else name
                if name in _POSITIONAL:
                    given = list(map(literal, args))
                    if given and isinstance(given[0], list | tuple) and _POSITIONAL[name][:1] == ("x",):
                        given[:1] = given[0]
                    named = {word.arg: literal(word.value) for word in keywords if word.arg not in _TIMING}
                    return self._call(name, given, dict(zip(_POSITIONAL[name], given, strict=False)) | named, frame)
        raise a.InvalidAction("the code holds more than plain pyautogui calls")

    def _call(self, name: str, given: list[Any], named: dict[Any, Any], frame: Frame) -> list[a.Action]:
        unplaced, button = named.get("x") is None and named.get("y") is None, named.get("button", "left")

        def point() -> a.Point:
            return frame.at_pointer() if unplaced else self.space.read(named.get("x"), named.get("y"), frame)

        match name:
            case "click":
                return [gestures.click(point(), button, named.get("clicks", 1))]
            case _ if name in _CLICKS:
                return [gestures.click(point(), named.get("button", _CLICKS[name][0]), _CLICKS[name][1])]
            case "moveTo":
                return [a.Move(*point())]
            case "dragTo":
                gestures.left_only(button)
                return [a.Drag(*frame.at_pointer(), *point())]
            case "mouseDown" | "mouseUp":
                gestures.left_only(button)
                return [(a.MouseDown if name == "mouseDown" else a.MouseUp)(*point())]
            case "scroll" | "vscroll" | "hscroll":
                notches = values.number(named.get("clicks")) / self.units_per_notch
                right, down = (notches, 0.0) if name == "hscroll" else (0.0, -notches)
                return gestures.wheel(frame.under_wheel() if unplaced else point(), right, down)
            case "write" | "typewrite" if not isinstance(named.get("message"), list):
                return [a.Type(values.text(named.get("message")))]
            case "write" | "typewrite" | "press":
                keys = named.get("message", named.get("keys"))
                presses = min(int(values.number(named.get("presses", 1))), _MOST_REPEATS)
                return [_pressed(values.text(key)) for key in (keys if isinstance(keys, list) else [keys])] * presses
            case "hotkey":
                keys = named.get("keys", given[0] if len(given) == 1 else given)
                return [a.Key(values.keys(keys))]
            case "keyDown" | "keyUp":
                return [(a.KeyDown if name == "keyDown" else a.KeyUp)((values.text(named.get("key")),))]
            case "terminate":
                return [a.Done() if named.get("status") == "success" else a.Fail()]
        return [a.Wait(min(values.number(named.get("seconds", 1)), MAX_WAIT))]


def _pressed(key: str) -> a.Action:
    """A key's name has no case, but pyautogui presses a capital with Shift."""
    return a.Type(key) if len(key) == 1 and key.isupper() else a.Key((key,))
