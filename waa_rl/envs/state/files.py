"""The files of a state, and reading a state from a folder."""

from __future__ import annotations

import hashlib
import json
import os
import stat
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import Optional

from waa_rl.envs.state.bounded import MAX_FILE_BYTES, Parts, Unreadable, ZipReader, decoded
from waa_rl.envs.state.databases import LOGS, as_committed, is_database, read_database
from waa_rl.envs.state.documents import read_document
from waa_rl.envs.state.workbooks import read_csv, read_workbook

MAX_ENTRIES = 30_000
MAX_STATE_BYTES = 256 * 2**20

TEXT, ENCODING, LINE_ENDS, CONTENT = "text", "encoding", "line ends", "content"
"""A text file has the first three keys. Any file that cannot be read further has the last."""


class File:
    data: bytes
    permissions = ""
    """How it differs from an ordinary file, which is visible and writable and is no program."""

    def outline(self, path: str) -> Parts:
        """Return at least the keys that a check can ask for. A subclass may know them without making its bytes."""
        return read_parts(path, self.data)


class Stored(File):
    def __init__(self, data: bytes, permissions: str = "") -> None:
        self.data, self.permissions = data, permissions

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stored) and (self.data, self.permissions) == (other.data, other.permissions)

    def __repr__(self) -> str:
        return f"Stored({hashlib.sha256(self.data).hexdigest()})"


class Described(File):
    """A file whose bytes are made when they are first needed, as most variants are drawn only to be validated.

    Files with different content have different `repr`s, on which a variant's identity relies.
    """

    def size(self) -> int:
        """Estimate the file's size in bytes without making it."""
        return len(repr(self))


class Refused(File):
    """Something whose bytes are not read, such as a link."""

    def __init__(self, reason: str) -> None:
        self.reason = reason

    @property
    def data(self) -> bytes:  # type: ignore[override]
        raise Unreadable(self.reason)


State = dict[str, Optional[File]]
"""Maps each path, with forward slashes, to its file, or to None for a folder."""


def suffix_of(path: str) -> str:
    return os.path.splitext(path)[1].lower()  # noqa: PTH122 (a Path costs ten times as much)


def parents_of(path: str) -> list[str]:
    """The folders that hold `path`, from the outermost."""
    return [path[:index] for index, letter in enumerate(path) if letter == "/"]


def with_folders(files: State) -> State:
    """Return the state with an entry for each folder that its paths imply."""
    return {**dict.fromkeys(folder for path in files for folder in parents_of(path)), **files}


def digest(data: bytes) -> Parts:
    return {CONTENT: hashlib.sha256(data).hexdigest()[:16]}


def read_parts(path: str, data: bytes) -> Parts:
    """Read a file's keys. Raises one of `DAMAGED` if the file is not what its suffix says."""
    suffix = suffix_of(path)
    if is_database(data):
        return read_database(data)
    if suffix == ".xlsx":
        return read_workbook(data)
    if suffix == ".docx":
        return read_document(data)
    if suffix == ".zip":
        archive = ZipReader(data)
        return {name: archive.checksum(name) for name in archive.names}
    try:
        text = decoded(data, "strict")
    except UnicodeDecodeError:
        return read_csv(data) if suffix == ".csv" else digest(data)
    if suffix == ".csv":
        return read_csv(data) | text_form(data)
    return {TEXT: text.rstrip("\n")} | text_form(data)  # Many editors add a last line end by themselves.


def text_form(data: bytes) -> Parts:
    """The encoding and the line ends of a text file."""
    encoding = json.detect_encoding(data)
    text = data.decode(encoding, "replace").rstrip("\r\n") or "\n"
    line_ends = "crlf" if "\r\n" in text else "cr" if "\r" in text else "lf"
    return {ENCODING: "utf-8-bom" if encoding == "utf-8-sig" else encoding[:6], LINE_ENDS: line_ends}


def read_state(root: str, skip: Callable[[str], bool] = lambda path: False) -> State:
    """Read everything below `root` except the paths to `skip`. Links are not followed, and sizes are limited.

    An application must not be replacing files meanwhile. On Windows, a file that one holds raises OSError.
    """
    state: State = {}
    bytes_left = MAX_STATE_BYTES
    folders = [PurePosixPath()]
    for folder in folders:
        try:
            names = sorted(entry.name for entry in Path(root, folder).iterdir())
        except OSError as error:
            if os.name == "nt" or folder == PurePosixPath():
                raise
            state[str(folder)] = Refused(f"it cannot be opened: {error.strerror}")
            continue
        for name in names:
            path = str(folder / name)
            if skip(path):
                continue
            if len(state) == MAX_ENTRIES:
                return {**state, path: Refused(f"there are over {MAX_ENTRIES} files")}
            entry = state[path] = _read_entry(Path(root, path), min(bytes_left, MAX_FILE_BYTES))
            if entry is None:
                folders.append(folder / name)
            elif isinstance(entry, Stored):
                bytes_left -= len(entry.data)
    return _without_logs(state)


def _without_logs(state: State) -> State:
    """Fold each database's log into it."""
    for path in {name[: -len(ending)] for name in state for ending in LOGS if name.endswith(ending)}:
        file = state.get(path)
        if isinstance(file, Stored) and (is_database(file.data) or not file.data):
            logs = {ending: state.pop(path + ending) for ending in LOGS if path + ending in state}
            try:
                data = as_committed({"": file.data} | {ending: log.data for ending, log in logs.items() if log})
                state[path] = Stored(data, file.permissions)
            except Unreadable as error:
                state[path] = Refused(str(error))
    return state


def _read_entry(path: Path, max_bytes: int) -> File | None:
    try:
        status = path.lstat()
        if stat.S_ISLNK(status.st_mode) or getattr(status, "st_reparse_tag", False):
            return Refused("it is a link")
        if stat.S_ISDIR(status.st_mode):
            return None
        if not stat.S_ISREG(status.st_mode):
            return Refused("it is not an ordinary file")
        if status.st_size > max_bytes:
            return Refused("it is too large")
        return Stored(path.read_bytes(), _permissions(status))
    except OSError as error:
        if os.name == "nt":  # There a refusal means that a program holds the file, which says nothing of the agent.
            raise
        return Refused(f"it cannot be opened: {error.strerror}")


def _permissions(status: os.stat_result) -> str:
    marks = {
        "read-only": not status.st_mode & stat.S_IWUSR,
        "executable": status.st_mode & stat.S_IXUSR and os.name != "nt",  # Windows goes by the file's suffix.
        "hidden": getattr(status, "st_file_attributes", 0) & stat.FILE_ATTRIBUTE_HIDDEN,
    }
    return ", ".join(name for name, applies in marks.items() if applies)
