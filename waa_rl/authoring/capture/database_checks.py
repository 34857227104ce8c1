"""Writes a recorded database as SQL, and its change as queries."""

import re
import sqlite3
from collections.abc import Callable, Collection, Iterator
from contextlib import closing, suppress
from typing import Any

from waa_rl.authoring.capture.parameters import Parameters
from waa_rl.envs.state.databases import Row, Table, as_text, opened, quoted, schema_of, tables_of

_MAX_ROWS = 200

Templated = Callable[[str], str]


def _name(name: str) -> str:
    """Quoting is left out where SQLite reads the bare word as a name."""
    if re.fullmatch(r"[a-z_]+", name):
        with closing(sqlite3.connect(":memory:")) as connection, suppress(sqlite3.Error):
            if connection.execute(f"select {name} from (select 7 as {quoted(name)})").fetchone() == (7,):
                return name
    return quoted(name)


def _literal(value: object, templated: Templated) -> str:
    if isinstance(value, str):
        return "'" + templated(value).replace("'", "''") + "'"
    if isinstance(value, bytes):
        return f"X'{value.hex()}'"
    return "NULL" if value is None else templated(repr(value))


def as_sql(data: bytes, params: Parameters) -> list[str] | None:
    """The statements that make the database, or None if it is better copied."""
    with opened(data) as connection:
        schema, tables = schema_of(connection), tables_of(connection)
    rows = [(name, row) for name, table in tables.items() for row in table.rows.values()]
    texts = [value for _, row in rows for value in row.values() if isinstance(value, str)]
    is_virtual = any(re.match(r"create\s+virtual", sql, re.IGNORECASE) for sql in schema.values())
    if is_virtual or len(rows) > _MAX_ROWS or not all(text.isprintable() for text in texts):
        return None
    made = {name: " ".join(re.sub("--.*", "", sql).split()).replace("$", "$$") for name, sql in schema.items()}
    inserts = []
    for name, row in rows:
        values = ", ".join(_literal(value, params.stored) for value in row.values())
        inserts.append(f"insert into {_name(name)} ({', '.join(map(_name, row))}) values ({values})")
    # Triggers come last, or the inserts would set them off.
    return [*(made[name] for name in tables), *inserts, *(sql for name, sql in made.items() if name not in tables)]


def queries_for(before: bytes, after: bytes, keys: Collection[str], params: Parameters) -> list[dict[str, Any]]:
    """Queries whose rows hold the changes with these `keys`, and no other cell that differs between variants."""
    with opened(before) as connection:
        old_schema, old_tables = schema_of(connection), tables_of(connection)
    with opened(after) as connection:
        schema, tables, found = schema_of(connection), tables_of(connection), {}
        wanted = [one for name in tables for one in _of_table(name, tables[name], old_tables, keys, params)]
        for name in (name for name in {**old_schema, **schema} if old_schema.get(name) != schema.get(name)):
            wanted.append(("select type from sqlite_master where name = {}", [name]))
            wanted.append(("select name, upper(type) from pragma_table_info({})", [name]))
        for sql, values in wanted:
            rows = connection.execute(sql.format(*"?" * len(values)), values).fetchall()
            written = sql.format(*(_literal(value, params.asked) for value in values))
            found[written] = [["null" if cell is None else params.asked(as_text(cell)) for cell in row] for row in rows]
    return [{"query": sql, "rows": rows} for sql, rows in found.items()]


def _of_table(
    name: str, table: Table, old_tables: dict[str, Table], keys: Collection[str], params: Parameters
) -> Iterator[tuple[str, list[Any]]]:
    """Yield each query with {} in place of its values."""

    def select(columns: Collection[str], condition: str) -> str:
        return f"select {', '.join(map(_name, columns))} from {_name(name)} where {condition}"

    def matching(row: Row, columns: Collection[str]) -> tuple[str, list[Any]]:
        return " and ".join(f"{_name(column)} is {{}}" for column in columns), [row[column] for column in columns]

    old = old_tables[name].rows if name in old_tables else {}
    for key in {**old, **table.rows}:
        was, now = old.get(key), table.rows.get(key)
        changed = [column for column in now or () if f"{name}/{key}/{column}" in keys]
        if was is None and now and f"{name}/{key}" in keys:
            own_keys = [column for column in table.key_columns if now[column] in params.asked_values]
            columns = [*own_keys, *changed] or table.key_columns
            named = [column for column in columns if as_text(now[column]) in params.asked_values]
            condition, values = matching(now, named or columns)
            yield select(columns, condition), values
        elif was and (changed or (now is None and f"{name}/{key}" in keys)):
            identity = [column for column in was if was[column] in params.data_values][:1] or table.key_columns
            condition, values = matching(was, identity)
            if now and identity[0] in changed:
                renamed, new_values = matching(now, identity)
                condition, values = f"{condition} or {renamed}", values + new_values
            yield select(list(dict.fromkeys([*identity, *changed])), condition), values
