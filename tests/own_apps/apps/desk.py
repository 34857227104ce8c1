"""A small web application for the tests: a list of customers in SQLite."""

import html
import sqlite3
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

db = sqlite3.connect(Path.home() / "desk.db", isolation_level=None)
db.executescript("""
    pragma journal_mode = wal;
    create table if not exists customers (
        id integer primary key, name text, city text, archived integer default 0,
        changed text default (strftime('%Y-%m-%d %H:%M:%f'))
    );
    create table if not exists visits (path text, at text default current_timestamp);
    insert into customers (name, city) select * from (values ('Ann', 'Oslo'), ('Bruno', 'Lima'), ('Chloe', 'Riga'))
    where not exists (select * from customers);
""")
NOW = "changed = strftime('%Y-%m-%d %H:%M:%f')"
CHANGES = {
    "/add": "insert into customers (name, city) values (:name, :city)",
    "/save": f"update customers set name = :name, city = :city, {NOW} where id = :id",
    "/archive": f"update customers set archived = 1, {NOW} where id = :id",
    "/delete": "delete from customers where id = :id",
}


def fields(name="", city=""):
    pairs = ("Name", html.escape(name)), ("City", html.escape(city))
    return "".join(f'<p><label>{label} <input name={label.lower()} value="{text}"></label>' for label, text in pairs)


def page(path, query):
    if path == "/new":
        return f"<h3>New customer</h3><form method=post action=/add>{fields()}<p><button>Create</button></form>"
    if path == "/customer":
        number, name, city = db.execute("select id, name, city from customers where id = :id", query).fetchone()
        buttons = (f"<button formaction=/{word.lower()}>{word}</button>" for word in ("Save", "Archive", "Delete"))
        form = f"<input type=hidden name=id value={number}>{fields(name, city)}<p>{' '.join(buttons)}"
        return f"<h3>Customer</h3><form method=post>{form}</form>"
    rows = "".join(
        f"<tr><td><a href=/customer?id={number}>{html.escape(name)}</a><td>{html.escape(city)}"
        f"<td><form method=post action=/delete><button name=id value={number}>Remove</button></form>"
        for number, name, city in db.execute("select id, name, city from customers where not archived")
    )
    return f"<h3>Customers</h3><table cellpadding=4>{rows}</table><p><a href=/new>New customer</a>"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        db.execute("insert into visits (path) values (?)", [url.path])
        self.send_response(200)
        self.send_header("Content-Type", "text/html; charset=utf-8")
        self.end_headers()
        content = page(url.path, dict(parse_qsl(url.query)))
        self.wfile.write(f"<title>Desk</title><body style=font-family:sans-serif>{content}".encode())

    def do_POST(self):
        form = self.rfile.read(int(self.headers["Content-Length"])).decode()
        db.execute(CHANGES[self.path], dict(parse_qsl(form, keep_blank_values=True)))
        self.send_response(303)
        self.send_header("Location", "/")
        self.end_headers()


HTTPServer(("127.0.0.1", 8000), Handler).serve_forever()
