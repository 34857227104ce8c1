"""Judges an episode's last state: the changes that the check asks for must be there, and no others.

A Windows guest runs this too, so it needs Python 3.9 and the standard library only.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

from waa_rl.envs.state import documents, workbooks
from waa_rl.envs.state.bounded import DAMAGED, Parts
from waa_rl.envs.state.compare import A_FOLDER, PERMISSIONS, Change, compare
from waa_rl.envs.state.files import File, State, Stored, parents_of, read_parts, suffix_of
from waa_rl.envs.state.noise import Noise, Patterns
from waa_rl.envs.templates.checks import EMPHASES, FORM, OUTSIDE, Expectation, first_unmet, text_of
from waa_rl.envs.templates.queries import asked_keys

_MAX_NAMED = 3
_DIGITS_OF_A_DATE = 5  # A date is stored as the days since 1900.
_VALUE_ASPECTS = ("", "formula")


@dataclass(frozen=True)
class Check:
    """All that a template says of the lasting state. Its fields are plain data, so it can be sent to a guest."""

    expected: dict[str, Expectation] = field(default_factory=dict)
    allowed: tuple[tuple[str, str], ...] = ()
    """Patterns for a path and a key that may change. With no key, anything at or below the path may."""

    def changes(self, before: State, after: State, noise: Noise) -> list[Change]:
        settings = [path for path, wanted in self.expected.items() if "settings" in wanted]
        return compare(before, after, noise, settings)

    def failure(self, before: State, after: State, noise: Noise) -> str | None:
        """Describe the difference that costs the reward, or return None if only the asked change is there."""
        unmet = first_unmet(self.expected, before, after, noise)
        if unmet:
            return unmet
        unasked = _Asked(self, before, after).others(self.changes(before, after, noise))
        if not unasked:
            return None
        more = f"; and {len(unasked) - _MAX_NAMED} more" if len(unasked) > _MAX_NAMED else ""
        return "not asked for: " + "; ".join(str(change)[:300] for change in unasked[:_MAX_NAMED]) + more

    def allows(self, path: str, key: str = "") -> bool:
        keys = key, key.rpartition("!")[2]  # A cell that is named without a sheet is allowed on any.
        return any(
            paths.match(path) and (key_patterns is None or (bool(key) and any(map(key_patterns.match, keys))))
            for paths, key_patterns in self._patterns
        )

    @cached_property
    def _patterns(self) -> list[tuple[Patterns, Patterns | None]]:
        return [(Patterns([path]), Patterns([key]) if key else None) for path, key in self.allowed]


class _Asked:
    """Decides which changes the check has asked for. It assumes that every expectation already holds."""

    def __init__(self, check: Check, before: State, after: State) -> None:
        self._check, self._expected, self._before, self._after = check, check.expected, before, after
        self._rules: dict[str, Callable[[Change], bool]] = {}

    def others(self, changes: list[Change]) -> list[Change]:
        left = [change for change in changes if not self._check.allows(change.path, change.key)]
        needed = {change.path for change in set(changes) - set(left) if not change.key and change.after}
        needed |= {path for path, wanted in self._expected.items() if not wanted.get("absent")}
        folders = {folder for path in needed for folder in parents_of(path)}
        # A new file that the check does not name is judged as a whole, by the change that has no key.
        whole = {change.path for change in changes if not change.key and change.path not in self._expected}
        left = [change for change in left if not (change.key and change.path in whole)]
        return [change for change in left if not self._covers(change, folders)]

    def _covers(self, change: Change, needed_folders: set[str]) -> bool:
        path = change.path
        if change.key == PERMISSIONS:
            return False
        if change.key and path in self._expected:
            if path not in self._rules:
                self._rules[path] = self._rule(path, self._expected[path])
            return self._rules[path](change)
        if change.key:
            return False
        if path in self._expected:
            return True
        if change.after is None:
            return any(map(self._is_ruled_out, (*parents_of(path), path)))
        if change.before is None:
            is_needed = change.after == A_FOLDER and path in needed_folders
            return is_needed or self._is_listed(path) or any(map(self._is_moved_folder, parents_of(path)))
        return False

    def _listing(self, path: str) -> list[str] | None:
        """The names that the folder of `path` must hold, if the check gives them."""
        return self._expected.get(path.rpartition("/")[0] or ".", {}).get("holds")

    def _is_listed(self, path: str) -> bool:
        return path.rpartition("/")[2] in (self._listing(path) or ())

    def _is_ruled_out(self, path: str) -> bool:
        if path in self._expected:
            return not self._expected[path].get("folder")
        is_exempt = path == OUTSIDE or path.rpartition("/")[2].startswith(".")
        return self._listing(path) is not None and not self._is_listed(path) and not is_exempt

    def _is_moved_folder(self, folder: str) -> bool:
        """Whether the check asks for this new folder, and it holds just what a folder that is gone held."""

        def tree(state: State, top: str) -> dict[str, File | None]:
            inside = {path[len(top) :]: file for path, file in state.items() if path.startswith(f"{top}/")}
            return {path: Stored(file.data) if file else None for path, file in inside.items()}

        if folder in self._before or not (folder in self._expected or self._is_listed(folder)):
            return False
        gone = (path for path, file in self._before.items() if file is None and path not in self._after)
        with suppress(*DAMAGED):
            return any(tree(self._before, path) == tree(self._after, folder) for path in gone)
        return False

    def _rule(self, path: str, wanted: Expectation) -> Callable[[Change], bool]:
        """Return a test of whether the check has asked for a change inside this file."""
        old, new = self._before.get(path), self._after.get(path)
        if "like" in wanted or wanted.keys() <= {"folder", "absent"} or new is None:
            return lambda change: True
        if "settings" in wanted:
            return lambda change: change.key in wanted["settings"]
        if "queries" in wanted and old is not None:
            asked = asked_keys(old.data, new.data, wanted["queries"])
            return lambda change: change.key in asked
        if old is None and not wanted.keys() & {"cells", "paragraphs"}:
            return lambda change: True
        may_edit = "text" in wanted or "exact_text" in wanted or _has_only_named_edits(path, old, new, wanted)
        suffix = suffix_of(path)
        if suffix in (".xlsx", ".csv"):
            return _CellRule(wanted, path, old, new, may_edit, self._copied(path)).covers
        if suffix == ".docx":
            copied = self._copied(path) if old is None else None
            return lambda change: _is_asked_of_document(change, wanted, may_edit, copied)
        if suffix == ".zip":
            return lambda change: (may_edit or "holds" in wanted) and None in (change.before, change.after)
        return lambda change: may_edit or change.key in FORM.values()

    def _copied(self, path: str) -> set[tuple[str, str]]:
        """The keys and values in set-up files of the same kind. In a new file or sheet they are copies, not junk."""
        kinds = (".docx",) if suffix_of(path) == ".docx" else (".xlsx", ".csv")
        found = set()
        for other, file in self._before.items():
            if file and suffix_of(other) in kinds:
                with suppress(*DAMAGED):
                    found |= {(key.rpartition("!")[2], value) for key, value in read_parts(other, file.data).items()}
        return found


def _has_only_named_edits(path: str, old: File | None, new: File, wanted: Expectation) -> bool:
    """Whether `contains` and `lacks` explain every line that came or went."""
    if old is None or not wanted.keys() & {"contains", "lacks"}:
        return False

    def lines(text: str) -> Counter[str]:
        return Counter(line.strip() for line in text.split("\n") if line.strip())

    def unexplained(changed: Counter[str], texts: list[str]) -> int:
        pieces = lines("\n".join(texts))
        return sum(count for line, count in changed.items() if not any(piece in line for piece in pieces))

    was, now = lines(text_of(path, old)), lines(text_of(path, new))
    added, removed = now - was, was - now
    odd_added = unexplained(added, wanted.get("contains", []))
    odd_removed = unexplained(removed, wanted.get("lacks", []))
    # A line that is edited in place both comes and goes, and may hold the named text on only one side.
    return odd_added <= sum(removed.values()) - odd_removed and odd_removed <= sum(added.values()) - odd_added


def _is_asked_of_document(
    change: Change, wanted: Expectation, may_edit: bool, copied: set[tuple[str, str]] | None
) -> bool:
    """Whether a document's change is asked for. `copied` is given for a new file, where only paragraphs count."""
    listed = wanted.get("paragraphs")
    split = documents.split_key(change.key)
    if split is None:
        return copied is not None or (change.key.startswith("former ") and (may_edit or listed is not None))
    number, aspect = split
    if aspect == documents.TEXT:
        return may_edit or listed is not None
    is_named = listed is not None and number <= len(listed) and aspect in listed[number - 1]
    return is_named or (change.key, change.after) in (copied or ())


class _CellRule:
    def __init__(
        self, wanted: Expectation, path: str, old: File | None, new: File, may_edit: bool, copied: set[tuple[str, str]]
    ) -> None:
        self._wanted, self._may_edit, self._copied = wanted, may_edit, copied
        self._after = read_parts(path, new.data)
        self._sheets = workbooks.sheet_names(self._after)
        self._before: Parts = {}
        with suppress(*DAMAGED):
            self._before = workbooks.aligned(read_parts(path, old.data), self._after) if old else {}
        self._is_new_file = old is None
        self._old_sheets = {workbooks.split_key(key)[0] for key in self._before}
        self._named = {(sheet or self._sheets[0], address): asked for sheet, address, asked in wanted.get("cells", ())}

    def covers(self, change: Change) -> bool:
        sheet, address, aspect = workbooks.split_key(change.key)
        is_cell = workbooks.column_and_row(address) is not None
        if change.key in FORM.values() or (self._is_new_file and not is_cell):
            return True
        if "sheets" in self._wanted and (change.key == workbooks.SHEETS or (sheet and sheet not in self._sheets)):
            return True
        if sheet not in self._old_sheets and (change.key.rpartition("!")[2], change.after) in self._copied:
            return True
        asked = self._named.get((sheet, address), {})
        in_rows = bool(self._wanted.get("rows")) and sheet == self._sheets[0]
        may_fill = is_cell and (self._may_edit or in_rows or asked.keys() & {"value", "formula"})
        if may_fill and (aspect in _VALUE_ASPECTS or (aspect == "number format" and self._came_with_typing(change))):
            return True
        if aspect in asked or (is_cell and in_rows and self._came_with_its_value(sheet, address, aspect)):
            return True
        is_empty = workbooks.key_of(sheet, address) not in self._after
        return is_empty and aspect in EMPHASES and self._is_in_line_with_asked(sheet, address, aspect)

    def _came_with_typing(self, change: Change) -> bool:
        """Typing 12.5% or a date sets a number format, and a formula takes that of the cells which it uses."""
        value = self._after.get(change.key.rpartition("/")[0], "")
        is_date = change.after == workbooks.DATE and len(value.partition(".")[0]) == _DIGITS_OF_A_DATE
        return not value.lstrip("-").isdigit() or is_date or change.after in self._before.values()

    def _came_with_its_value(self, sheet: str, address: str, aspect: str) -> bool:
        """Sorting and inserting move formats along with the values, and a new row takes those of its neighbours."""
        key = workbooks.key_of(sheet, address)
        value, cell_format = self._after.get(key), self._after.get(f"{key}/{aspect}")
        if self._before.get(key) == value:
            return False
        cells = workbooks.cell_values(self._before)
        column, row = workbooks.column_and_row(address) or ("", "0")
        neighbours = [workbooks.key_of(sheet, f"{column}{int(row) + step}") for step in (-1, 0)]
        sources = [other for other, was in cells.items() if was == value]
        source_formats = {self._before.get(f"{other}/{aspect}") for other in sources or neighbours}
        return cell_format in source_formats or (cell_format is None and not sources)

    def _is_in_line_with_asked(self, sheet: str, address: str, emphasis: str) -> bool:
        """Selecting a whole row or column is an ordinary way to format its cells, and it reaches the empty ones too."""

        def lines(location: str) -> set[str]:
            column, row = workbooks.column_and_row(location) or ("", "")
            return {f"column {column}", f"row {row}"} if row else {location}

        asked = (other for (own, other), cell in self._named.items() if own == sheet and cell.get(emphasis))
        return any(lines(address) & lines(other) for other in asked)
