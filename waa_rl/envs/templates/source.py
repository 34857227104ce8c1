"""A template's YAML as a tree of text that knows its lines. What YAML would change in silence is refused."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain
from pathlib import Path

import yaml

from waa_rl.errors import UserError, brief, suggest
from waa_rl.limits import MAX_DEPTH, MAX_TEMPLATE_TEXT, MAX_VALUES
from waa_rl.yaml_files import invalid_yaml

NAME = "[a-z][a-z0-9_]*"
PLACEHOLDER = re.compile(rf"\$(?:\$|({NAME})|\{{({NAME})\}})")
_LOST_TO_COMMENT = re.compile(r" #|[ \t]+#\S|\s*\n +#(\d|[0-9a-fA-F]{6}\b)")
_THOUSANDS = re.compile(r"\d,\d{3}\b")
_PLAIN_ESCAPE = re.compile(r'\\([\\"\n]|[nt](?!\w)|u[0-9a-fA-F]{4})')
_FLAGS = dict.fromkeys(("true", "yes", "on"), True) | dict.fromkeys(("false", "no", "off"), False)
_QUOTE = "Put the text in single quotes"
_ABSOLUTE = re.compile(r"/|~/|[A-Za-z]:/|%\w+%/")
_NOT_ON_WINDOWS = re.compile(r'[<>:"|?*]|[. ]$|^(con|prn|aux|nul|com\d|lpt\d)(\.|$)', re.IGNORECASE)


@lru_cache(4096)
def _pieces(written: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The names of the parameters in a text, and the fixed texts around them, of which there is one more."""
    names, fixed, end = [], [""], 0
    for match in PLACEHOLDER.finditer(written):
        fixed[-1] += written[end : match.start()]
        if match[0] == "$$":
            fixed[-1] += "$"
        else:
            names.append(match[1] or match[2])
            fixed.append("")
        end = match.end()
    fixed[-1] += written[end:]
    return tuple(names), tuple(fixed)


def count_names(texts: Iterable[str]) -> Counter[str]:
    """How often these texts use each parameter."""
    return Counter([name for text in texts if "$" in text for name in _pieces(text)[0]])


@dataclass(slots=True)
class Node:
    """Text, a list or a mapping. Its readers raise a UserError that names the file and line."""

    value: "str | list[Node] | tuple[tuple[Node, Node], ...]"
    file: Path
    line: int
    params: Mapping[str, str] = field(default_factory=dict, repr=False)
    """What `text` puts in place of each `$name`, here and below."""

    def error(self, problem: str) -> UserError:
        return UserError(f"{self.file}, line {self.line}: {problem}")

    def given(self, params: Mapping[str, str]) -> "Node":
        return Node(self.value, self.file, self.line, params)

    @property
    def is_text(self) -> bool:
        return isinstance(self.value, str)

    @property
    def is_list(self) -> bool:
        return isinstance(self.value, list)

    @property
    def written(self) -> str:
        """The text, with no parameter put in."""
        if not isinstance(self.value, str):
            raise self.error(f"text is needed here, not a list or mapping. {_QUOTE} if it holds ': ', [ or {{.")
        return self.value

    def names(self) -> tuple[str, ...]:
        return _pieces(self.written)[0]

    def texts(self) -> list[str]:
        """Every text here and below, keys included, as written."""
        nodes = [self]
        for node in nodes:
            if not isinstance(node.value, str):
                nodes += node.value if isinstance(node.value, list) else chain(*node.value)
        return [node.value for node in nodes if isinstance(node.value, str)]

    def text(self, escape: Callable[[str], str] = str) -> str:
        written = self.written
        if "$" not in written:
            return written
        names, fixed = _pieces(written)
        parts, size = [fixed[0]], 0
        for name, following in zip(names, fixed[1:], strict=True):
            if name not in self.params:
                hint = suggest(name, self.params) or " Add it to params, or write $$ for a dollar sign."
                raise self.error(f"there is no parameter {brief(name)}.{hint}")
            size += len(self.params[name])
            if size > MAX_TEMPLATE_TEXT:
                raise self.error(
                    f"with its parameters this text has over {MAX_TEMPLATE_TEXT:,} characters. Shorten it."
                )
            parts += escape(self.params[name]), following
        return "".join(parts)

    def filled(self) -> str:
        if not (text := self.text()).strip():
            raise self.error("the value is missing.")
        return text

    def choice(self, what: str, choices: Collection[str]) -> str:
        if (word := self.text().strip().casefold()) not in choices:
            raise self.error(f"{brief(word)} is no {what}.{suggest(word, choices)} Use one of: {', '.join(choices)}.")
        return word

    def flag(self) -> bool:
        return _FLAGS[self.choice("yes or no", _FLAGS)]

    def flag_or_text(self) -> bool | str:
        return _FLAGS.get(self.filled().casefold(), self.text())

    def number(self, least: float, most: float) -> float:
        if not re.fullmatch(r"-?(\d+\.?\d*|\.\d+)", text := self.text()) or not least <= float(text) <= most:
            raise self.error(f"{brief(text)} is not a number from {least:g} to {most:g}.")
        return float(text)

    def whole(self, least: int, most: int) -> int:
        if not (number := self.number(least, most)).is_integer():
            raise self.error(f"{number} is not a whole number.")
        return int(number)

    def path(self, *, windows: bool) -> str:
        """Relative to the episode's folder, with forward slashes. That folder itself is `.`."""
        for name in self.names():
            value = self.params.get(name, "")
            if name != "home" and ("/" in value or "\\" in value):
                raise self.error(f"${name} can be {brief(value)}, but a name in a path holds no slash.")
        relative = self.given({**self.params, "home": "."}) if "home" in self.names() else self
        text = relative.filled().replace("\\", "/")
        parts = [part for part in text.split("/") if part not in ("", ".")]
        if _ABSOLUTE.match(text) or ".." in parts:
            raise self.error(f"{brief(text)} leaves the episode's folder. Write a path inside it, as Documents/a.txt.")
        if len(text) > 180 or not text.isprintable() or max(map(len, text.encode().split(b"/"))) > 255:
            raise self.error(f"{brief(text)} is no path: it must be one line of at most 180 characters.")
        if windows and (bad := [part for part in parts if _NOT_ON_WINDOWS.search(part)]):
            raise self.error(f"Windows allows no file named {brief(bad[0])}.")
        return "/".join(parts) or "."

    def items(self) -> list["Node"]:
        """A single value counts as a list of one."""
        return [item.given(self.params) for item in self.value] if isinstance(self.value, list) else [self]

    def pairs(self) -> list[tuple["Node", "Node"]]:
        return [(key.given(self.params), value.given(self.params)) for key, value in self._pairs()]

    def _pairs(self) -> tuple[tuple["Node", "Node"], ...]:
        if not isinstance(self.value, tuple):
            advice = "Leave out the dashes." if self.is_list else "A space must follow each colon."
            raise self.error(f"lines of `key: value` are needed here. {advice}")
        return self.value

    def fields(self, known: Collection[str], required: Collection[str] = ()) -> dict[str, "Node"]:
        found: dict[str, Node] = {}
        for key, value in self._pairs():
            if (name := key.written.casefold()) not in known:
                hint = suggest(name, known) or f" {_QUOTE} if it holds a colon or comma."
                raise key.error(f"{brief(key.written)} is no key here.{hint} The keys are: {', '.join(known)}.")
            if name in found:
                raise key.error(f"`{name}` is given twice. Keep one.")
            found[name] = value.given(self.params)
        if missing := [name for name in required if name not in found]:
            raise self.error(f"`{missing[0]}` is missing.")
        return found


def parse(text: str, file: Path) -> Node:
    try:
        return _Reader(text, file, yaml.CBaseLoader).document()
    except yaml.YAMLError:
        pass  # LibYAML is ten times as fast, but only the parser in Python says which character is at fault.
    try:
        return _Reader(text, file, yaml.BaseLoader).document()
    except yaml.YAMLError as error:
        raise invalid_yaml(file, text, error) from None


class _Reader:
    def __init__(self, text: str, file: Path, loader: type[yaml.BaseLoader | yaml.CBaseLoader]) -> None:
        self._text, self._file = text, file
        self._events: Iterator[yaml.Event] = yaml.parse(text, loader)
        self._anchors: dict[str | None, tuple[Node, int]] = {}
        self._count = 0

    def document(self) -> Node:
        roots = [self._node(event, 0) for event in self._events if isinstance(event, yaml.NodeEvent)]
        first, *others = [root for root in roots if root.value] or [Node("", self._file, 1)]
        if others:
            raise others[0].error("a second template begins here. Give it a file of its own.")
        if not first.value:
            raise first.error("the file is empty. docs/guide/3-write-tasks.md has a template to start from.")
        return first

    def _node(self, event: yaml.NodeEvent, depth: int) -> Node:
        assert event.start_mark is not None
        here, before = Node("", self._file, event.start_mark.line + 1), self._count
        node, size = self._anchors.get(event.anchor, (None, 1)) if isinstance(event, yaml.AliasEvent) else (None, 1)
        self._count += size
        if self._count > MAX_VALUES or depth > MAX_DEPTH:
            raise here.error(f"a template holds at most {MAX_VALUES:,} values, nested {MAX_DEPTH} deep.")
        if node:
            return node
        if getattr(event, "tag", None) or (event.anchor and not isinstance(event, yaml.CollectionStartEvent)):
            raise here.error(f"YAML gives a leading !, & or * a meaning of its own. {_QUOTE}.")
        if isinstance(event, yaml.ScalarEvent):
            return self._scalar(event, here, depth)
        children: list[Node] = []
        while isinstance(child := next(self._events), yaml.NodeEvent):
            children.append(self._node(child, depth + 1))
        if isinstance(event, yaml.SequenceStartEvent):
            node = Node(children, self._file, here.line)
        else:
            lines: dict[str, Node] = {}
            for key in children[::2]:
                if (first := lines.setdefault(key.written, key)) is not key:
                    advice = "Keep one, or add the dash that begins a new step."
                    raise key.error(f"{brief(key.written)} is already on line {first.line}. {advice}")
            node = Node(tuple(zip(children[::2], children[1::2], strict=True)), self._file, here.line)
        self._anchors[event.anchor] = node, self._count - before
        return node

    def _scalar(self, event: yaml.ScalarEvent, here: Node, depth: int) -> Node:
        start, end = event.start_mark.index, event.end_mark.index  # type: ignore[union-attr]
        if not event.style and _LOST_TO_COMMENT.match(self._text, end):
            raise here.error(
                f"YAML would drop all from the # on. {_QUOTE}. A comment needs two spaces before # and one after."
            )
        no_colon = depth and not event.value and not self._text[:start].rstrip().endswith((":", "-"))
        # In [1,200,3] the commas are meant, and in [Rent, 1,200] one is not.
        thousands = _THOUSANDS.match(self._text, end - 1) and self._text[start - 2 : start] == ", "
        if not event.style and (no_colon or thousands):
            raise here.error(f"inside [] or {{}}, a comma ends a value. {_QUOTE} if the comma belongs to it.")
        if event.style == '"' and (
            "\\" in _PLAIN_ESCAPE.sub("", self._text[start:end]) or re.search("[\ud800-\udfff]", event.value)
        ):
            raise here.error(
                f"in double quotes, YAML would turn this backslash into another character. {_QUOTE}. "
                "For several lines, write | and indent them below it."
            )
        here.value = event.value
        return here
