"""Templates that set a SQLite database up, and check it by its rows."""

import sqlite3
from contextlib import closing

import pytest
from test_templates import template

from waa_rl.errors import UserError

HEAD = """app: editor
instruction: Do it for $who.
params:
  who: ["O'Neil", "x'); drop table people; --", "Zoë", "50% $$"]
files:
  shop.db:
    sql: |
      create table people (id integer primary key, name text, city text, paid integer default 0);
      create table notes (text);  -- It has no key; a semicolon here ends nothing.
      insert into people (name, city) values ('Ann', 'Oslo'), ('Dr $who', 'Lima');
      insert into notes values ('a; b');
"""
ADD = "{query: 'select name from people where name = $who', rows: [[$who]]}"
PAY = "{query: select name from people where paid, rows: [[Dr $who]]}"
MOVE = "{query: \"select city from people where name = 'Ann'\", rows: [Rome]}"
DELETE = "{query: \"select * from people where name = 'Ann'\", rows: []}"
TABLE = "{query: select * from orders, rows: [[1]]}"
INSERT = "insert into people (name) values (:who)"


def failure_after(folder, check, statements, more="", *, leaves_its_log=False):
    variant = template(folder, f"{HEAD}check:\n  shop.db: {check}\n{more}").variant(0)
    (home := folder / "home").mkdir()
    variant.write(home)
    with closing(sqlite3.connect(home / "shop.db", isolation_level=None)) as database:
        if leaves_its_log:
            database.execute("pragma journal_mode = wal")
        for statement in statements:
            database.execute(statement, variant.params)
        return variant.failure(variant.read(home))


@pytest.mark.parametrize(
    ("check", "statements", "said"),
    [
        (ADD, [INSERT], None),
        (ADD, [], "its query gives 0 row"),
        (ADD, [INSERT, INSERT], "its query gives 2 row"),
        (ADD, ["delete from people", INSERT], "not asked for"),
        (ADD, ["update people set name = :who where id = 1"], "people/1/name"),
        (ADD, [INSERT, "insert into people (name) values ('Bo')"], "people/4"),
        (ADD, [INSERT, "update people set city = null where id = 1"], "people/1/city"),
        (ADD, [INSERT, "delete from notes"], "notes/1"),
        (ADD, [INSERT, "create index names on people (name)"], "schema/names"),
        (ADD, [INSERT, "drop table notes"], "schema/notes"),
        (ADD, [INSERT, "vacuum"], None),
        (PAY, ["update people set paid = 1 where id = 2"], None),
        (PAY, ["update people set paid = 1, city = 'Rome' where id = 2"], "people/2/city"),
        (MOVE, ["update people set city = 'Rome' where id = 1"], None),
        (MOVE, ["update people set city = 'Rome'"], "people/2/city"),
        (MOVE, ["delete from people where id = 1", "insert into people values (7, 'Ann', 'Rome', 1)"], "people/1"),
        (DELETE, ["delete from people where id = 1"], None),
        (DELETE, ["delete from people"], "people/2"),
        (DELETE, ["drop table people"], "cannot be read"),
        (TABLE, ["create table orders (n)", "insert into orders values (1)"], None),
        (f"[{ADD}, {MOVE}]", [INSERT, "update people set city = 'Rome' where id = 1"], None),
    ],
)
def test_only_the_rows_that_the_query_asks_for_may_change(tmp_path, check, statements, said):
    failure = failure_after(tmp_path, check, statements)
    assert failure is None if said is None else said in failure


def test_a_commit_that_is_only_in_the_log_counts_and_one_that_was_not_made_does_not(tmp_path_factory):
    assert failure_after(tmp_path_factory.mktemp("a"), ADD, [INSERT], leaves_its_log=True) is None
    for has_log in (True, False):
        failure = failure_after(tmp_path_factory.mktemp("b"), ADD, ["begin", INSERT], leaves_its_log=has_log)
        assert "gives 0 row" in failure


def test_an_allowed_column_may_change(tmp_path):
    statements = [INSERT, "update people set paid = 1"]
    assert failure_after(tmp_path, ADD, statements, "allow: [shop.db: people/*/paid]") is None


def test_every_value_stays_text(tmp_path):
    made = template(tmp_path, f"{HEAD}check:\n  shop.db: {ADD}\n")
    variants = [made.variant(seed) for seed in (*range(5), *range(10**6, 10**6 + 20))]
    assert len({variant.params["who"] for variant in variants}) == 4
    for variant in variants:
        parts = variant.files["shop.db"].outline("shop.db")
        assert parts["people/2/name"] == f"Dr {variant.params['who']}" and parts["notes/1/text"] == "a; b"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (ADD, "{contains: $who}", "line 13: `contains` cannot check a database"),
        ("select name from people where", "selct name from people where", "line 13: a query is one SELECT"),
        ("where name = $who", "where = $who", "line 13: SQLite refuses this"),
        ("insert into notes", "insert into note", "line 7: SQLite refuses this: no such table: note"),
        ("insert into notes", 'insert into "$who"', "would name a table or column"),
        ("insert into notes values ('a; b')", "attach 'other.db' as other", "not authorized"),
    ],
)
def test_a_mistake_is_named(tmp_path, old, new, message):
    with pytest.raises(UserError, match=message):
        template(tmp_path, f"{HEAD}check:\n  shop.db: {ADD}\n".replace(old, new))
