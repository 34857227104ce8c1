"""SQL in a template, which sets a database up or checks it. Parameters are bound, and never pasted."""

import re
import sqlite3
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property

from waa_rl.envs.state.databases import restrict
from waa_rl.envs.state.files import Described
from waa_rl.envs.state.values import NUMBER
from waa_rl.envs.templates.queries import Query
from waa_rl.envs.templates.source import PLACEHOLDER, Node
from waa_rl.errors import brief

_TOKEN = re.compile(rf"""--[^\n]*|/\*.*?\*/|'(?:[^']|'')*'|"(?:[^"]|"")*"|`[^`]*`|{PLACEHOLDER.pattern}|;""", re.DOTALL)
_EMPTY_BYTES = 8192

Statement = tuple[str, list[str | int | float]]


def _statements(node: Node) -> list[Statement]:
    """Split a script. A quoted text that holds a parameter is bound whole, and a bare number as a number."""
    found: list[Statement] = []
    sql, values, end = "", list[str | int | float](), 0
    for token in _TOKEN.finditer(node.written):
        sql, end, text = sql + node.written[end : token.start()], token.end(), token[0]
        part = replace(node, value=text)
        if text.startswith(("--", "/*")):
            sql += " "
        elif not part.names():
            sql += part.text()
        elif text[0] in '"`':
            raise node.error(f"{brief(text)} would name a table or column. Put a value in single quotes, or in none.")
        else:
            value = replace(node, value=text[1:-1].replace("''", "'")).text() if text[0] == "'" else part.text()
            is_number = text[0] != "'" and NUMBER.fullmatch(value)
            values.append((float(value) if "." in value else int(value)) if is_number else value)
            sql += "?"
        if text == ";" and sqlite3.complete_statement(sql):
            found.append((sql.strip(), values))
            sql, values = "", []
    last = (sql + node.written[end:]).strip()
    return [*found, (last, values)] if last else found


@dataclass
class Database(Described):
    statements: list[Statement]

    def size(self) -> int:
        return _EMPTY_BYTES + len(repr(self))

    @cached_property
    def data(self) -> bytes:  # type: ignore[override]
        with closing(sqlite3.connect(":memory:", isolation_level=None)) as connection:
            restrict(connection)
            connection.execute("pragma user_version = 0")  # A database that was never written has no bytes.
            for sql, values in self.statements:
                connection.execute(sql, values)
            connection.commit()
            return connection.serialize()


def read_database(node: Node) -> Database:
    database = Database([statement for item in node.items() for statement in _statements(item)])
    try:
        _ = database.data
    except sqlite3.Error as error:
        raise node.error(f"SQLite refuses this: {error}.") from None
    return database


def read_query(node: Node) -> Query:
    fields = node.fields(["query", "rows"], ["query", "rows"])
    statements = _statements(fields["query"])
    if len(statements) != 1 or not re.match(r"(select|with)\b", statements[0][0], re.IGNORECASE):
        raise fields["query"].error("a query is one SELECT. For several, list them, each with its `rows`.")
    sql, values = statements[0]
    with closing(sqlite3.connect(":memory:")) as connection:
        try:
            connection.execute(f"explain {sql}", values)
        except sqlite3.Error as error:
            if "no such table" not in str(error):  # The task may be to make that table.
                raise fields["query"].error(f"SQLite refuses this: {error}.") from None
    listed = fields["rows"].items() if fields["rows"].value else []
    rows = [[None if cell.written.casefold() == "null" else cell.text() for cell in row.items()] for row in listed]
    if len({len(row) for row in rows}) > 1:
        raise fields["rows"].error("each row needs one value for each column of the query, as [[Ann, 3], [Bo, 5]].")
    ordered = bool(re.search(r"\border\s+by\b", sql, re.IGNORECASE))
    return {"sql": sql, "values": values, "rows": rows, "ordered": ordered}
