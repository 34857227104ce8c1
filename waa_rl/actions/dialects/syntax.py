"""The `name(key=value, ...)` syntax that two dialects share. Replies are scanned and never evaluated."""

import re

from waa_rl.actions.types import InvalidAction

Arguments = dict[str, str | float]

_ARGUMENT = re.compile(
    r"""\s*(?P<key>\w+)\s*=\s*
    (?: (?P<number>[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[-+]?[0-9]+)?)
      | "(?P<double>(?:[^"\\]|\\.)*)"
      | '(?P<single>(?:[^'\\]|\\.)*)' )
    \s*(?:,|(?=\)))""",
    re.VERBOSE | re.DOTALL,
)
_CLOSE = re.compile(r"\s*\)[ \t\r`*.;]*(?:\n|\Z)")
_ESCAPES = {"n": "\n", "t": "\t", "\\": "\\", '"': '"', "'": "'"}


def find_calls(reply: str, names: str) -> list[tuple[str, Arguments]]:
    """Calls to one of `names` (a regex) that fill a line or follow `Action:`.

    A call mentioned inside a sentence ("I cannot say DONE() yet") is not an action.
    """
    opening = re.compile(rf"(?:^|\bAction:)[ \t`*]*({names})[ \t]*\(", re.MULTILINE | re.IGNORECASE | re.ASCII)
    calls = []
    position = 0
    while call := opening.search(reply, position):
        name, position = call[1].lower(), call.end()
        arguments: Arguments = {}
        while argument := _ARGUMENT.match(reply, position):
            if argument["key"] in arguments:
                raise InvalidAction(f"{argument['key']} is given twice")
            text = argument["double"] or argument["single"] or ""
            arguments[argument["key"]] = float(argument["number"]) if argument["number"] else _unescape(text)
            position = argument.end()
        if not (close := _CLOSE.match(reply, position)):
            raise InvalidAction(f"{call[1]}(...) is malformed, cut off or followed by other text")
        calls.append((name, arguments))
        position = close.end()
    return calls


def _unescape(text: str) -> str:
    # An unknown escape keeps its backslash, so that C:\Users survives.
    return re.sub(r"\\(.)", lambda match: _ESCAPES.get(match[1], match[0]), text)


def quote(text: str, mark: str) -> str:
    escaped = text.replace("\\", "\\\\").replace(mark, f"\\{mark}").replace("\n", "\\n").replace("\t", "\\t")
    return f"{mark}{escaped}{mark}"


def take_text(arguments: Arguments, key: str) -> str:
    value = arguments.pop(key, None)
    if not isinstance(value, str):
        raise InvalidAction(f"{key} must be given as a quoted string")
    return value


def take_count(arguments: Arguments, key: str, default: int) -> int:
    value = arguments.pop(key, float(default))
    if isinstance(value, str) or not value.is_integer():
        raise InvalidAction(f"{key} must be a whole number")
    return int(value)


def refuse_leftovers(name: str, arguments: Arguments) -> None:
    """An ignored argument, such as button="right", would turn one action into another."""
    if arguments:
        raise InvalidAction(f"{name} does not take {', '.join(arguments)}")
