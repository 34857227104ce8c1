"""Finds the names and values that an instruction shares with the typing, the clicks and the files."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import Any

from waa_rl.actions.types import points_of
from waa_rl.authoring.capture.recording import Recording
from waa_rl.envs.state.bounded import DAMAGED, decoded
from waa_rl.envs.state.databases import is_database, opened, tables_of
from waa_rl.envs.state.files import State
from waa_rl.envs.templates.words import KINDS

_WORD = re.compile(r"[^\W_]+")
_VALUE = re.compile(r"\w+|([^\W\d]|[ ,'])+")  # A number among words is a value of its own.
_MAX_PARAMETERS, _MAX_SIBLINGS, _MAX_LISTED, _SENTENCE_WORDS = 6, 8, 48, 4
_USUAL_FOLDERS = ("Documents", "Downloads")


@dataclass(frozen=True)
class Parameter:
    value: str
    is_in_files: bool = False
    """The starting files hold it, so they change with it."""
    siblings: tuple[str, ...] = ()
    """All values of its column in a database. A variant may ask for any of these rows."""


def alone(value: str) -> str:
    """A pattern for the value as whole words."""
    return rf"(?<![^\W_]){re.escape(value)}(?![^\W_])"


def holds(text: str, value: str) -> bool:
    return bool(re.search(alone(value), text))


class Data:
    """The names, words and columns in the starting files that a template can write out."""

    def __init__(self, files: State) -> None:
        parts = (part for path in files for part in PurePosixPath(path).parts if part not in _USUAL_FOLDERS)
        self.names = list(dict.fromkeys(PurePosixPath(part).stem for part in parts if not part.startswith(".")))
        self.columns: list[list[str]] = []
        self.text = ""
        for file in filter(None, files.values()):
            with suppress(*DAMAGED):
                if is_database(file.data):
                    self.columns += _text_columns(file.data)
                else:
                    self.text += decoded(file.data, "strict") + "\n"
        self.everything = "\n".join([*self.names, self.text, *(cell for column in self.columns for cell in column)])


def _text_columns(data: bytes) -> Iterator[list[str]]:
    with opened(data) as connection:
        tables = tables_of(connection)
    for rows in (list(table.rows.values()) for table in tables.values() if table.rows):
        yield from ([row[column] for row in rows if isinstance(row[column], str)] for column in rows[0])


def _typed_values(piece: str, instruction: str) -> Iterator[str]:
    """The longest runs of words that the instruction has too. Endings, dates and small words of a text stay fixed."""
    words, first = list(_WORD.finditer(piece)), 0
    has_other_words = not all(holds(instruction, word[0]) for word in words)
    while first < len(words):
        start = words[first].start()
        runs = (piece[start : word.end()] for word in words[first:][::-1])
        run = next((run for run in runs if holds(instruction, run) and _VALUE.fullmatch(run)), "")
        first += max(1, len(_WORD.findall(run)))
        before, after = piece[:start], piece[start + len(run) :]
        if len(run.split()) >= _SENTENCE_WORDS and after[:1] == "." and f"{run}." in instruction:
            run += "."
        is_in_a_date = re.search(r"\d[-:/]$", before) or re.match(r"[-:/]\d", after)
        is_small = run.islower() and (len(run) == 1 or (" " in piece.strip() and has_other_words))
        if run and not (before.endswith(".") or is_in_a_date or is_small or run.startswith("0")):
            yield run


def candidates(recording: Recording, data: Data) -> list[Parameter]:
    instruction = recording.instruction
    pieces = (piece for text in recording.typed() for piece in re.split(r"[\n\t]", text))
    values = [value for piece in pieces for value in _typed_values(piece, instruction)]
    stored = (*data.names, *(cell for column in data.columns for cell in column))
    values += [value for value in stored if len(value) > 1 and not value.isdigit() and holds(instruction, value)]
    clicked = {
        widget.name
        for act in recording.acts
        for point in points_of(act.action)
        for widget in act.widgets
        if widget.role == "word" and widget.holds(point)
    }
    proper = {word for word in _WORD.findall(instruction)[1:] if word.istitle() and len(word) > 2}
    values += [word for word in sorted(clicked | proper) if holds(instruction, word) and holds(data.text, word)]
    values = [value for value in dict.fromkeys(values) if not any(holds(one, value) for one in {*values} - {value})]
    values.sort(key=instruction.find)
    found = [Parameter(value, not value.isdigit() and holds(data.everything, value)) for value in values]
    for index, one in enumerate(found):
        column = next((column for column in data.columns if one.value in column), [])
        if 1 < len(set(column)) == len(column) <= _MAX_SIBLINGS and len({*column} & {*values}) == 1:
            found[index] = replace(one, siblings=tuple(column))
            break
    return found[:_MAX_PARAMETERS]


def _kind_of(value: str) -> str:
    if value.isdigit():
        return "number"
    if len(value.split()) >= _SENTENCE_WORDS:
        return "sentence"
    return "city" if value in KINDS["city"] else "name" if value[0].isupper() else "word"


class Parameters:
    """Names the chosen values, and writes texts with a placeholder for each."""

    def __init__(self, chosen: Sequence[Parameter], data: Data) -> None:
        self._data = data
        self._drawn: dict[str, list[str]] = {}  # the names, by kind or range
        self._derived: dict[str, Any] = {}
        self._asked: dict[str, str] = {}
        self._stored: dict[str, str] = {}
        for one in chosen:
            kind = _kind_of(one.value)
            number = 1 + sum(_kind_of(value) == kind for value in self._asked)
            name = self._asked[one.value] = kind if number == 1 else f"{kind}{number}"
            rows = {value: f"{name}_{row}" for row, value in enumerate(one.siblings, 1)}
            for own in rows.values() or [name]:
                self._draw(own, one.value)
            if rows:
                self._derived[name] = {"one_of": [f"${own}" for own in rows.values()]}
            self._stored |= rows or ({one.value: name} if one.is_in_files else {})

    def _draw(self, name: str, like: str) -> None:
        kind = _kind_of(like)
        if kind == "number":
            kind = f"{max(2, 10 ** (len(like) - 1))}..{10 ** len(like) - 1}"
        if " " in like and kind != "sentence":
            self._drawn.setdefault(kind, []).extend((f"{name}_a", f"{name}_b"))
            self._derived[name] = f"${name}_a ${name}_b"
        else:
            self._drawn.setdefault(kind, []).append(name)

    def as_written(self) -> dict[str, Any]:
        """The template's `params`. A kind is listed out if one of its values stays in the files, and would clash."""
        fixed = _substituted(self._data.everything, self._stored)
        params: dict[str, Any] = {}
        for kind, names in self._drawn.items():
            free = [value for value in KINDS.get(kind, ()) if not holds(fixed, value)]
            listed = free[:: max(1, len(free) // max(_MAX_LISTED, 4 * len(names)))]
            params[", ".join(names)] = kind if len(free) == len(KINDS.get(kind, ())) else listed
        return params | self._derived

    @property
    def asked_values(self) -> list[str]:
        return list(self._asked)

    @property
    def data_values(self) -> list[str]:
        return [value for value in self._asked if value in self._stored]

    def asked(self, text: str) -> str:
        """For the instruction, the steps and the check."""
        return _substituted(text, self._stored | self._asked)

    def stored(self, text: str) -> str:
        """For the starting files."""
        return _substituted(text, self._stored)


def _substituted(text: str, names: Mapping[str, str]) -> str:
    def placeholder(match: re.Match[str]) -> str:
        if match[0] == "$":
            return "$$"
        return f"${{{names[match[0]]}}}" if text[match.end() :].startswith("_") else f"${names[match[0]]}"

    return re.sub("|".join([*map(alone, sorted(names, key=len, reverse=True)), r"\$"]), placeholder, text)
