"""YAML that people write. What the format would change in silence is refused, and so is what would fill memory."""

import re
from collections.abc import Collection
from functools import lru_cache
from pathlib import Path
from textwrap import shorten
from typing import Any

import yaml

from waa_rl.errors import UserError, brief
from waa_rl.files import read_text
from waa_rl.limits import MAX_NESTING, MAX_YAML_BYTES, MAX_YAML_VALUES

_QUOTE = "Put the text in single quotes"
_PROSE = ("instruction", "text", "answer", "reasoning", "system_prompt")
"""The keys whose values are sentences, in which a # is more likely meant than a comment is."""
_CUT = re.compile(r" #|[ \t]+#\S")
_WINDOWS_PATH = re.compile(r"(\b[A-Za-z]:|%\w+%|^\.\.?)\\[^\\]|\w\\\w[^\s\\]*\.[A-Za-z]\w{1,3}\b")


def is_undoubled_path(quoted: str) -> bool:
    """Whether the inside of double quotes looks like a Windows path whose backslashes would be read as escapes."""
    return bool(_WINDOWS_PATH.search(quoted.removesuffix("\\n")))


def checked_text(path: Path) -> str:
    """For a library that parses it itself."""
    _check(text := read_text(path, MAX_YAML_BYTES).rstrip("\x1a"), path)
    return text


def read_yaml(path: Path, as_written: Collection[str] = ()) -> Any:
    """The values of the keys in `as_written` stay text, even if they look like 007, 12:30 or no."""
    loader = yaml.SafeLoader(text := checked_text(path))
    try:
        if (root := loader.get_single_node()) is None:
            return None
        _keep_text(root, as_written, keep=False)
        return loader.construct_document(root)
    except (yaml.YAMLError, ValueError) as error:
        raise invalid_yaml(path, text, error) from None


def _keep_text(node: yaml.Node, keys: Collection[str], *, keep: bool) -> None:
    if isinstance(node, yaml.MappingNode):
        for key, value in node.value:
            _keep_text(value, keys, keep=str(key.value).casefold() in keys)
    elif isinstance(node, yaml.SequenceNode):
        for item in node.value:
            _keep_text(item, keys, keep=keep)
    elif keep and node.value not in ("", "null"):
        node.tag = "tag:yaml.org,2002:str"


def invalid_yaml(path: Path, text: str, error: Exception) -> UserError:
    """The parser's complaint, at the line that a person should look at."""
    if isinstance(error, yaml.reader.ReaderError):
        line = text.count("\n", 0, error.position) + 1
        return UserError(f"{path}, line {line}: it holds a control character. Delete that.")
    if not isinstance(error, yaml.MarkedYAMLError):
        return UserError(f"{path}: not valid YAML. {_QUOTE} if it only looks like a date or a number.")
    unclosed = error.context_mark if re.search("flow|quoted|simple key", error.context or "") else None
    mark, problem = unclosed or error.problem_mark, shorten(str(error.problem), 80)
    line = mark.line + 1 if mark else 1
    advice = f"Check the indentation. {_QUOTE} if it holds ': ', a backslash or ${{name}}, or begins with a sign."
    if r"'\t'" in problem:
        advice = "Indent with spaces."
    elif text.lstrip().startswith("```"):
        advice = "Delete the ``` lines around it."
    elif pasted := re.search("^ *\xa0|[:-]\xa0|\xa0:", text, re.MULTILINE):
        line, advice = text.count("\n", 0, pasted.end()) + 1, "Replace its no-break spaces with ordinary ones."
    return UserError(f"{path}, line {line}: not valid YAML ({problem}). {advice}")


@lru_cache(64)  # Hydra reads its files again for each job of a sweep
def _check(text: str, path: Path) -> None:
    try:
        checker = _Checker(text, path)
        for event in checker.events:
            if isinstance(event, yaml.NodeEvent):
                checker.node(event, "", 0)
    except yaml.YAMLError as error:
        raise invalid_yaml(path, text, error) from None


class _Checker:
    def __init__(self, text: str, path: Path) -> None:
        self.events = yaml.parse(text, yaml.BaseLoader)
        self._text, self._path, self._count = text, path, 0
        self._anchors: dict[str | None, tuple[int, int]] = {}  # the size and the height of each

    def _error(self, event: Any, problem: str) -> UserError:
        return UserError(f"{self._path}, line {event.start_mark.line + 1}: {problem}")

    def node(self, event: Any, key: str, depth: int) -> int:
        """Returns how deep it is nested within itself."""
        before, (size, height) = self._count, (1, 0)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise self._error(event, f"YAML gives a leading * a meaning of its own. {_QUOTE}.")
            size, height = self._anchors[event.anchor]
        self._count += size
        if self._count > MAX_YAML_VALUES or depth + height > MAX_NESTING:
            raise self._error(event, f"a file holds at most {MAX_YAML_VALUES:,} values, nested {MAX_NESTING} deep.")
        if isinstance(event, yaml.ScalarEvent):
            self._scalar(event, key)
        elif isinstance(event, yaml.CollectionStartEvent):
            height = 1 + self._children(isinstance(event, yaml.MappingStartEvent), depth + 1)
        self._anchors[event.anchor] = self._count - before, height
        return height

    def _children(self, mapping: bool, depth: int) -> int:
        lines: dict[str, int] = {}
        height = 0
        while isinstance(child := next(self.events), yaml.NodeEvent):
            height = max(height, self.node(child, "", depth))
            if mapping:
                key, line = str(getattr(child, "value", "")), child.start_mark.line + 1  # type: ignore[union-attr]
                if key and key != "<<" and key in lines:
                    advice = "Keep one, or add the dash that begins a new step."
                    raise self._error(child, f"{brief(key)} is already on line {lines[key]}. {advice}")
                lines[key] = line
                height = max(height, self.node(value := next(self.events), key.casefold(), depth))
                self._check_has_colon(value)
        return height

    def _check_has_colon(self, value: Any) -> None:
        empty = isinstance(value, yaml.ScalarEvent) and not (value.value or value.style or value.anchor or value.tag)
        if empty and self._text[value.start_mark.index - 1] != ":":
            raise self._error(value, f"inside {{}}, a comma ends a value. {_QUOTE} if the comma belongs to it.")

    def _scalar(self, event: Any, key: str) -> None:
        start, end = event.start_mark.index, event.end_mark.index
        if key in _PROSE and not event.style and _CUT.match(self._text, end):
            raise self._error(
                event,
                f"YAML would drop all from the # on. {_QUOTE}. A comment needs two spaces before # and one after.",
            )
        if key in _PROSE and not event.style and event.anchor and not self._is_used(event.anchor):
            raise self._error(event, f"YAML gives a leading & a meaning of its own. {_QUOTE}.")
        if event.style == '"' and is_undoubled_path(self._text[start + 1 : end - 1]):
            raise self._error(event, f"in double quotes, YAML would change the backslashes of this path. {_QUOTE}.")

    def _is_used(self, anchor: str) -> bool:
        return f"*{anchor}" in self._text
