"""A SQLite database as keys: `schema/NAME`, `TABLE/ROW` and `TABLE/ROW/COLUMN`. A row is known by its primary key."""

from __future__ import annotations

import hashlib
import sqlite3
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from waa_rl.envs.state.bounded import MAX_ELEMENTS, Parts, Unreadable

SCHEMA, A_ROW = "schema", "a row"
SUFFIXES = (".db", ".sqlite", ".sqlite3", ".db3")
LOGS = ("-wal", "-journal", "-shm")
"""The endings of the files beside a database in which SQLite keeps its transactions."""

_MAX_INSTRUCTIONS, _BETWEEN_CHECKS = 200_000_000, 100_000
_INDEX_PARTS = ("data", "idx", "docsize", "config", "segments", "segdir", "stat")

Row = dict[str, Any]


class Table(NamedTuple):
    key_columns: list[str]
    rows: dict[str, Row]
    """By their keys. A table with no primary key has `rowid` as a further column."""


def is_database(data: bytes) -> bool:
    return data.startswith(b"SQLite format 3\0")


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def restrict(connection: sqlite3.Connection) -> None:
    """Keep a connection from running for ever, and from opening other files."""
    checks = count()
    connection.set_progress_handler(lambda: next(checks) * _BETWEEN_CHECKS > _MAX_INSTRUCTIONS, _BETWEEN_CHECKS)
    connection.set_authorizer(lambda action, *_: sqlite3.SQLITE_DENY if action == sqlite3.SQLITE_ATTACH else 0)
    connection.text_factory = lambda data: data.decode(errors="replace")


@contextmanager
def _copy_of(files: Mapping[str, bytes]) -> Iterator[tuple[sqlite3.Connection, Path]]:
    """Python 3.9 opens a database only from a file. `files` are keyed by the ending after the database's name."""
    with tempfile.TemporaryDirectory() as folder:
        for ending, data in files.items():
            Path(folder, f"copy{ending}").write_bytes(data)
        try:
            with closing(sqlite3.connect(Path(folder, "copy"), isolation_level=None)) as connection:
                restrict(connection)
                connection.execute("pragma trusted_schema = off")
                connection.execute("pragma synchronous = off")
                yield connection, Path(folder, "copy")
        except sqlite3.Error as error:
            raise Unreadable(str(error)) from None


@contextmanager
def opened(data: bytes) -> Iterator[sqlite3.Connection]:
    """A connection to a copy. An error of SQLite's becomes Unreadable."""
    with _copy_of({"": data}) as (connection, _):
        yield connection


def as_committed(files: Mapping[str, bytes]) -> bytes:
    """The database with its log applied. A program that was ended may have left its last commits only there."""
    with _copy_of(files) as (connection, path):
        connection.execute("select count(*) from sqlite_master").fetchall()
        connection.execute("pragma wal_checkpoint(truncate)").fetchall()
        return path.read_bytes()


def as_text(value: object) -> str:
    return f"bytes {hashlib.sha256(value).hexdigest()[:16]}" if isinstance(value, bytes) else str(value)


def schema_of(connection: sqlite3.Connection) -> dict[str, str]:
    listed = connection.execute("select name, sql from sqlite_master where sql is not null order by rowid")
    return {name: sql for name, sql in listed if not name.startswith("sqlite_")}


def tables_of(connection: sqlite3.Connection) -> dict[str, Table]:
    """Virtual tables and their indexes are left out, as they follow from other tables."""
    listed = connection.execute("select name, rootpage from sqlite_master where type = 'table'").fetchall()
    derived = ("sqlite_", *(f"{name}_{part}" for name, page in listed if not page for part in _INDEX_PARTS))
    tables, cells = {}, 0
    for name in (name for name, page in listed if page and not name.startswith(derived)):
        columns = connection.execute(f"pragma table_info({quoted(name)})").fetchall()
        keys = [column[1] for column in sorted(columns, key=lambda column: column[5]) if column[5]]
        names = [column[1] for column in columns] + ([] if keys else ["rowid"])
        table = tables[name] = Table(keys or ["rowid"], {})
        for values in connection.execute(f"select {', '.join(map(quoted, names))} from {quoted(name)}"):
            row = dict(zip(names, values))
            table.rows[",".join(as_text(row[key]) for key in table.key_columns)] = row
            cells += len(row)
            if cells > MAX_ELEMENTS:
                raise Unreadable("it is too large")
    return tables


def read_database(data: bytes) -> Parts:
    with opened(data) as connection:
        parts = {f"{SCHEMA}/{name}": " ".join(sql.split()) for name, sql in schema_of(connection).items()}
        for name, table in tables_of(connection).items():
            for key, row in table.rows.items():
                parts[f"{name}/{key}"] = A_ROW
                cells = (cell for cell in row.items() if cell[1] is not None and cell[0] not in table.key_columns)
                parts |= {f"{name}/{key}/{column}": as_text(value) for column, value in cells}
    return parts
