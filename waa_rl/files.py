"""Reading the files that people write, and writing ours so that a crash cannot tear them."""

import json
import os
from pathlib import Path
from typing import Any

from waa_rl.errors import UserError


def read_text(path: Path) -> str:
    """The text of a UTF-8, UTF-16 or UTF-32 file, with or without a byte-order mark, with LF line ends."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        # A Windows code page cannot be told from its bytes, and a wrong guess would change the task.
        line = data.count(b"\n", 0, error.start) + 1
        raise UserError(f"{path}, line {line}: not UTF-8 or UTF-16 text. Save it as UTF-8.") from error
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_json(path: Path) -> Any:
    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        fields: dict[str, Any] = {}
        for key, value in pairs:
            if fields.setdefault(key, value) != value:
                raise UserError(f'{path}: "{key}" is given twice with different values. Keep one.')
        return fields

    def refuse(constant: str) -> None:
        raise UserError(f"{path}: {constant} is not valid JSON. Write a number, or null.")

    try:
        return json.loads(read_text(path).rstrip("\x1a"), object_pairs_hook=unique, parse_constant=refuse)
    except json.JSONDecodeError as error:
        hint = r" Write each backslash of a Windows path as \\." if "escape" in error.msg else ""
        raise UserError(
            f"{path}, line {error.lineno}, column {error.colno}: not valid JSON ({error.msg}).{hint}"
        ) from error


def sync(path: Path) -> None:
    """Push a file, or a folder's list of names, to the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_atomic(path: Path, data: str | bytes, *, durable: bool = True) -> None:
    """Readers see the old content or the new. `durable` extends that from a killed process to a power cut."""
    partial = path.with_name(f".{path.name}.partial")
    partial.write_bytes(data.encode() if isinstance(data, str) else data)
    if durable:
        sync(partial)
    partial.replace(path)


def append_lines(path: Path, lines: str, *, durable: bool = True) -> None:
    """A crash can tear the last line, which `whole_lines` then leaves out."""
    with path.open("a", encoding="utf-8") as file:
        file.write(lines)
    if durable:
        sync(path)


def whole_lines(path: Path) -> list[bytes]:
    """Of a file that is appended to."""
    return path.read_bytes().split(b"\n")[:-1]


def write_json(path: Path, value: object) -> None:
    write_atomic(path, json.dumps(value, indent=2) + "\n")


def check_format(found: object, newest: int, path: Path) -> None:
    """Refuse a stored file that a later release wrote."""
    if not isinstance(found, int) or found > newest:
        raise UserError(f"{path} has format {found!r}; this release reads up to {newest}. Upgrade waa_rl.")
