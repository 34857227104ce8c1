"""Compares two states. Checks and the audit are both built on this."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import NamedTuple

from waa_rl.envs.state import documents, workbooks
from waa_rl.envs.state.bounded import DAMAGED, SOME, Parts
from waa_rl.envs.state.files import CONTENT, TEXT, File, Refused, State, digest, read_parts, suffix_of
from waa_rl.envs.state.noise import Noise, SettingsFile
from waa_rl.envs.state.settings import read_settings
from waa_rl.envs.state.values import same_value

A_FILE, A_FOLDER = "a file", "a folder"
PERMISSIONS = "permissions"

_MAX_SHOWN_LENGTH = 60


class Change(NamedTuple):
    """One lasting difference. Its `key` is empty if the file or folder itself came or went."""

    path: str
    key: str
    before: str | None
    after: str | None

    def __str__(self) -> str:
        if not self.key:
            if self.before and self.after:
                return f"{self.path}: it has become {self.after}"
            return f"{self.path}: it is new" if self.after else f"{self.path}: it is gone"
        if self.key == CONTENT:
            return f"{self.path}: its content has changed"
        before, after = self.before, self.after
        if self.key == TEXT and before and after:
            before, after = from_first_difference(before, after)
        return f"{self.path}: {self.key} went from {shown(before)} to {shown(after)}"


def shown(value: str | None) -> str:
    if value is None:
        return "nothing"
    return repr(value if len(value) <= _MAX_SHOWN_LENGTH else value[: _MAX_SHOWN_LENGTH - 3] + "...")


def from_first_difference(first: str, second: str) -> tuple[str, str]:
    """Cut both texts so that they begin shortly before their first difference."""
    equal = next((index for index, (a, b) in enumerate(zip(first, second)) if a != b), min(len(first), len(second)))
    start = equal - _MAX_SHOWN_LENGTH // 3
    return ("..." + first[start:], "..." + second[start:]) if start > 0 else (first, second)


def compare(before: State, after: State, noise: Noise, settings: Collection[str] = ()) -> list[Change]:
    """Every difference that is not noise. `settings` are the paths of further files to read as settings."""
    changes: list[Change] = []
    for path in sorted(before.keys() | after.keys()):
        if noise.hides(path):
            continue
        old, new = before.get(path), after.get(path)
        was, now = _kind(before, path), _kind(after, path)
        is_settings = path in noise.settings or path in settings
        if was != now and not _is_made_by_application(path, {was, now}, is_settings):
            changes.append(Change(path, "", was, now))
        if old and new and old.permissions != new.permissions:
            changes.append(Change(path, PERMISSIONS, old.permissions or None, new.permissions or None))
        if is_settings:
            changes += _settings_changes(path, old, new, noise.settings.get(path, SettingsFile()))
        elif new:
            unseen = noise.keys.get(path)
            changes += (one for one in file_changes(path, old, new) if not (unseen and unseen.match(one.key)))
    return changes


def _kind(state: State, path: str) -> str | None:
    if path not in state:
        return None
    return A_FILE if state[path] else A_FOLDER


def _is_made_by_application(path: str, kinds: set[str | None], is_settings: bool) -> bool:
    """Applications create their settings files, and folders inside hidden ones such as .config, when they like."""
    if kinds == {None, A_FILE}:
        return is_settings and path.startswith(".")
    return kinds == {None, A_FOLDER} and path.startswith(".") and "/" in path


def _same_bytes(old: File | None, new: File | None) -> bool:
    if old is None or new is None or isinstance(old, Refused) or isinstance(new, Refused):
        return old is new
    return old.data == new.data


def _parts(path: str, file: File | None, is_settings: bool = False) -> Parts:
    if file is None:
        return {}
    if isinstance(file, Refused):
        return {CONTENT: file.reason}
    try:
        return read_settings(file.data) if is_settings else read_parts(path, file.data)
    except DAMAGED:
        return digest(file.data)


def _differing(before: Parts, after: Parts) -> Iterator[str]:
    return (key for key in {**after, **before} if before.get(key) != after.get(key))


def _equal(before: str | None, after: str | None) -> bool:
    if before is None or after is None:
        return before is after
    return SOME in (before, after) or same_value(after, before)


def file_changes(path: str, old: File | None, new: File) -> Iterator[Change]:
    """Yield the differences inside one file. The suffix of `path` says how to read it."""
    if _same_bytes(old, new):
        return
    before, after = _parts(path, old), _parts(path, new)
    if CONTENT in after and suffix_of(path) != ".zip":  # It cannot be read, so there are no keys to compare.
        yield Change(path, CONTENT, before.get(CONTENT), after[CONTENT])
        return
    if old and suffix_of(path) == ".xlsx":
        before = workbooks.aligned(before, after)
    elif old and suffix_of(path) == ".docx":
        before = documents.aligned(before, after)
    for key in _differing(before, after):
        if key == TEXT or not _equal(before.get(key), after.get(key)):
            yield Change(path, key, before.get(key), after.get(key))


def _settings_changes(path: str, old: File | None, new: File | None, known: SettingsFile) -> Iterator[Change]:
    if _same_bytes(old, new):
        return
    before, after = _parts(path, old, is_settings=True), _parts(path, new, is_settings=True)
    for key in _differing(before, after):
        if not known.is_noise(key):
            was, now = (side[key] if key in side else known.defaults().get(key) for side in (before, after))
            if not _equal(was, now):
                yield Change(path, key, was, now)
