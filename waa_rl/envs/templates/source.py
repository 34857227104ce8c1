"""A template's YAML as a tree of nodes that know their lines and can substitute parameters."""

import re
import shlex
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain
from pathlib import Path

from waa_rl.errors import UserError, brief, suggest
from waa_rl.files import read_text
from waa_rl.limits import MAX_DEPTH, MAX_TEMPLATE_BYTES, MAX_TEMPLATE_TEXT, MAX_VALUES
from waa_rl.yaml_files import Rules, YamlNode, read_documents

NAME = "[a-z][a-z0-9_]*"
PLACEHOLDER = re.compile(rf"\$(?:\$|({NAME})|\{{({NAME})\}})")
_RULES = Rules(
    noun="template",
    max_values=MAX_VALUES,
    max_depth=MAX_DEPTH,
    all_text=True,
    use_libyaml=True,
)
_FLAGS = dict.fromkeys(("true", "yes", "on"), True) | dict.fromkeys(("false", "no", "off"), False)
_QUOTE = "Put the text in single quotes"
_SHELL_SIGNS = ("&&", "||", "|", ";", "&", ">", ">>", "<", "2>&1")
_ABSOLUTE = re.compile(r"/|~/|[A-Za-z]:/|%\w+%/")
_NOT_ON_WINDOWS = re.compile(r'[<>:"|?*]|[. ]$|^(con|prn|aux|nul|com\d|lpt\d)(\.|$)', re.IGNORECASE)


@lru_cache(4096)
def _pieces(written: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Split a text into the names of its parameters and the fixed texts before, between and after them."""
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
class Node(YamlNode):
    """A part of a template. Its methods convert it, or raise a UserError that names the file and line."""

    params: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The value that `text` substitutes for each `$name`, in this node and its descendants."""

    def given(self, params: Mapping[str, str]) -> "Node":
        """The same node with these parameter values."""
        return Node(self.value, self.file, self.line, params)  # type: ignore[arg-type]

    @property
    def is_text(self) -> bool:
        return isinstance(self.value, str)

    @property
    def is_list(self) -> bool:
        return isinstance(self.value, list)

    def names(self) -> tuple[str, ...]:
        return _pieces(self.written)[0]

    def texts(self) -> list[str]:
        """Every text in this node and its descendants, keys included, as written."""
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
        """The text, which must not be blank."""
        text = self.text()
        if not text.strip():
            raise self.error("the value is missing.")
        return text

    def choice(self, what: str, choices: Collection[str]) -> str:
        word = self.text().strip().casefold()
        if word not in choices:
            raise self.error(f"{brief(word)} is no {what}.{suggest(word, choices)} Use one of: {', '.join(choices)}.")
        return word

    def flag(self) -> bool:
        return _FLAGS[self.choice("yes or no", _FLAGS)]

    def flag_or_text(self) -> bool | str:
        return _FLAGS.get(self.filled().casefold(), self.text())

    def number(self, minimum: float, maximum: float) -> float:
        text = self.text()
        if not re.fullmatch(r"-?(\d+\.?\d*|\.\d+)", text) or not minimum <= float(text) <= maximum:
            raise self.error(f"{brief(text)} is not a number from {minimum:g} to {maximum:g}.")
        return float(text)

    def whole(self, minimum: int, maximum: int) -> int:
        number = self.number(minimum, maximum)
        if not number.is_integer():
            raise self.error(f"{number} is not a whole number.")
        return int(number)

    def path(self, *, windows: bool) -> str:
        """The text as a path relative to the episode's folder, with forward slashes. That folder itself is `.`."""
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
        for part in parts:
            if windows and _NOT_ON_WINDOWS.search(part):
                raise self.error(f"Windows allows no file named {brief(part)}.")
        return "/".join(parts) or "."

    def command(self, *, windows: bool = False) -> tuple[str, ...]:
        """A program and its arguments, from a list or a line. A parameter's value never splits an argument."""
        if not self.is_text:
            words = [item.written for item in self.items()]
        else:
            try:
                words = shlex.split(self.written.replace("\\", "\\\\") if windows else self.written)
            except ValueError:
                raise self.error("a quote is not closed. Give the program and its arguments as a list.") from None
            if signs := [word for word in words if word in _SHELL_SIGNS]:
                raise self.error(f"no shell reads this line, so {signs[0]} would be an argument. Use sh -c '...'.")
        if not words or not words[0].strip():
            raise self.error("the value is missing.")
        return tuple(Node(word, self.file, self.line, self.params).text() for word in words)

    def items(self) -> list["Node"]:
        """The list's items. A single value counts as a list of one."""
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
            name = key.written.casefold()
            if name not in known:
                hint = suggest(name, known) or f" {_QUOTE} if it holds a colon or comma."
                raise key.error(f"{brief(key.written)} is no key here.{hint} The keys are: {', '.join(known)}.")
            if name in found:
                raise key.error(f"`{name}` is given twice. Keep one.")
            found[name] = value.given(self.params)
        if missing := [name for name in required if name not in found]:
            raise self.error(f"`{missing[0]}` is missing.")
        return found


def read_file(file: Path, newest_format: int, if_empty: str) -> Node:
    """Read a template, or an application's file."""
    if file.is_file() and file.stat().st_size > MAX_TEMPLATE_BYTES:
        raise UserError(f"{file} has over {MAX_TEMPLATE_BYTES:,} bytes. Bring large content in with `copy`.")
    roots = [root for root in read_documents(read_text(file).rstrip("\x1a"), file, _RULES, Node) if root.value]
    if not roots:
        raise Node("", file, 1).error(f"the file is empty. {if_empty}")
    if len(roots) > 1:
        raise roots[1].error("a second template begins here. Give it a file of its own.")
    # This comes first, because a later format will have unknown keys.
    for key, value in roots[0].pairs():
        if key.written.casefold() == "format" and value.whole(1, 10**6) > newest_format:
            raise value.error(f"this release reads such files up to format {newest_format}. Upgrade waa_rl.")
    return roots[0]
