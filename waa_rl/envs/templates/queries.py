"""Checks a database by queries, and decides which of its changes they have asked for.

A Windows guest runs this too, so it needs Python 3.9 and the standard library only.
"""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator
from typing import Any, Optional

from waa_rl.envs.state.databases import SCHEMA, Row, Table, as_text, opened, quoted, schema_of, tables_of
from waa_rl.envs.state.values import same_value

Query = dict[str, Any]
"""Has `sql`, the `values` that are bound to it, the `rows` that it must give, and whether they are `ordered`."""
Result = Optional[list[tuple[Any, ...]]]
"""None if the query fails, as on a table that is not there."""

_MAX_ROWS, _MAX_CHANGED_ROWS, _MAX_SHOWN = 10_000, 1000, 5


def _rows(connection: sqlite3.Connection, query: Query) -> list[tuple[Any, ...]]:
    return connection.execute(query["sql"], query["values"]).fetchmany(_MAX_ROWS)


def _fits(value: object, wanted: str | None) -> bool:
    if value is None or wanted is None:
        return value is None and not wanted
    return same_value(as_text(value), wanted)


def _row_fits(row: tuple[Any, ...], wanted: list[str | None]) -> bool:
    return len(row) == len(wanted) and all(map(_fits, row, wanted))


def _gives(found: list[tuple[Any, ...]], query: Query) -> bool:
    if query["ordered"]:
        return len(found) == len(query["rows"]) and all(map(_row_fits, found, query["rows"]))
    left = list(found)
    for wanted in query["rows"]:
        match = next((row for row in left if _row_fits(row, wanted)), None)
        if match is None:
            return False
        left.remove(match)
    return not left


def mismatches(data: bytes, queries: list[Query]) -> Iterator[str]:
    with opened(data) as connection:
        connection.execute("pragma query_only = on")
        results = [_rows(connection, query) for query in queries]
    for query, found in zip(queries, results):
        if not _gives(found, query):
            shown = [[None if value is None else as_text(value) for value in row] for row in found[:_MAX_SHOWN]]
            yield f"its query gives {len(found)} row(s), {shown}, and not {query['rows'][:_MAX_SHOWN]}"


class _Trial:
    """Undoes single changes in a copy of the last state, to see whether the queries notice."""

    def __init__(self, connection: sqlite3.Connection, queries: list[Query]) -> None:
        self._connection, self._queries = connection, queries
        for (name,) in connection.execute("select name from sqlite_master where type = 'trigger'").fetchall():
            connection.execute(f"drop trigger {quoted(name)}")
        self.read: set[tuple[str, str]] = set()
        """The tables and columns that the queries read."""
        connection.set_authorizer(self._note)
        self.right = self.results()
        connection.set_authorizer(lambda *_: sqlite3.SQLITE_OK)

    def _note(self, action: int, table: str | None, column: str | None, *_: object) -> int:
        if action == sqlite3.SQLITE_READ:
            self.read.add((table or "", column or ""))
        return sqlite3.SQLITE_OK

    def results(self) -> list[Result]:
        found: list[Result] = []
        for query in self._queries:
            try:
                rows = _rows(self._connection, query)
                found.append(rows if query["ordered"] else sorted(rows, key=repr))
            except sqlite3.OperationalError:
                found.append(None)
        return found

    def with_row(self, name: str, table: Table, present: Row | None, instead: Row | None) -> list[Result]:
        """The results with one row replaced. A row that cannot be put back makes no difference."""
        run = self._connection.execute
        run("savepoint trial")
        try:
            if present:
                where = " and ".join(f"{quoted(key)} is ?" for key in table.key_columns)
                run(f"delete from {quoted(name)} where {where}", [present[key] for key in table.key_columns])
            if instead:
                columns, marks = ", ".join(map(quoted, instead)), ", ".join("?" * len(instead))
                run(f"insert into {quoted(name)} ({columns}) values ({marks})", list(instead.values()))
            return self.results()
        except (sqlite3.IntegrityError, sqlite3.OperationalError):
            return self.right
        finally:
            run("rollback to trial")
            run("release trial")

    def gives_value(self, value: object) -> bool:
        return value is not None and any(value in row for result in self.right for row in result or ())


def asked_keys(before: bytes, after: bytes, queries: list[Query]) -> set[str]:
    """The keys whose change is asked for. A change is if the queries would give other rows without it."""
    with opened(before) as connection:
        old_schema, old_tables = schema_of(connection), tables_of(connection)
        failed_before = None in _Trial(connection, queries).right
    with opened(after) as connection:
        schema, tables = schema_of(connection), tables_of(connection)
        trial, asked = _Trial(connection, queries), set()
        read_tables = {table for table, _ in trial.read}
        reads_schema = any(table.startswith(("sqlite_", "pragma_")) for table in read_tables)
        texts = " ".join(f"{query['sql']} {query['values']} {query['rows']}" for query in queries)
        for name in {*old_schema, *schema}:
            is_named = (failed_before and name in read_tables) or (reads_schema and name in texts)
            if is_named and old_schema.get(name) != schema.get(name):
                asked.add(f"{SCHEMA}/{name}")
        for name, table in {**old_tables, **tables}.items():
            old_rows = old_tables[name].rows if name in old_tables else {}
            if name in tables:
                asked.update(_asked_of_table(trial, name, table, old_rows, f"{SCHEMA}/{name}" in asked))
            elif f"{SCHEMA}/{name}" in asked:
                asked.update(key for row_key, row in old_rows.items() for key in _keys(name, row_key, row))
        return asked


def _keys(table: str, key: str, row: Row) -> list[str]:
    return [f"{table}/{key}", *(f"{table}/{key}/{column}" for column in row)]


def _asked_of_table(trial: _Trial, name: str, table: Table, old: dict[str, Row], is_reshaped: bool) -> Iterator[str]:
    new = table.rows
    changed = [key for key in {**old, **new} if old.get(key) != new.get(key)][:_MAX_CHANGED_ROWS]
    gone = [key for key in changed if key not in new and trial.with_row(name, table, None, old[key]) != trial.right]
    added = [key for key in changed if key not in old and trial.with_row(name, table, new[key], None) != trial.right]

    def unread(row: Row) -> Row:
        return {one: row[one] for one in row if (name, one) not in trial.read and one not in table.key_columns}

    # To delete a row and enter it again is no way to change it, if that loses what the queries do not look at.
    kept = [key for key in gone if not added or unread(old[key]) in [unread(new[other]) for other in added]]
    yield from (one for key in kept for one in _keys(name, key, old[key]))
    yield from (one for key in added for one in _keys(name, key, new[key]))
    for key in (key for key in changed if key in old and key in new):
        was, now = old[key], new[key]
        if is_reshaped:
            yield from (f"{name}/{key}/{column}" for column in was.keys() ^ now.keys())
        shared = {column: was[column] for column in now if column in was}
        # To overwrite some other row is no way to add one, so the queries must tell that this row is meant.
        is_meant = trial.with_row(name, table, now, {**now, **shared}) != trial.with_row(name, table, now, None)
        if is_meant or any(trial.gives_value(value) for column, value in shared.items() if now[column] == value):
            for column in (column for column, value in shared.items() if now[column] != value):
                if trial.with_row(name, table, now, {**now, column: was[column]}) != trial.right:
                    yield f"{name}/{key}/{column}"
