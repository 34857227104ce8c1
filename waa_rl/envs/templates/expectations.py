"""A template's `check` and `allow`, as the plain data that an episode is judged by."""

import glob
import re
from dataclasses import replace

from waa_rl.envs.state import databases, documents
from waa_rl.envs.state.files import State, suffix_of
from waa_rl.envs.templates.checks import EMPHASES, REGISTRY, Expectation
from waa_rl.envs.templates.documents import names_folder, read_cell, read_cells, read_paragraph
from waa_rl.envs.templates.source import Node
from waa_rl.envs.templates.sql import Database, read_query
from waa_rl.errors import brief

_KEYS = {
    **dict.fromkeys(("same_as", "text", "contains", "lacks", "holds", "settings"), ()),
    **dict.fromkeys(("cells", "rows"), (".xlsx", ".csv")),
    "sheets": (".xlsx",),
    "paragraphs": (".docx",),
    **dict.fromkeys(("exact_text", "encoding", "line_ends"), ()),
}
"""The keys of an expectation, each with the file suffixes that it is limited to, if any."""
_CHOICES = {"encoding": ("utf-8", "utf-8-bom", "utf-16"), "line_ends": ("lf", "crlf", "cr")}
_HIVE = re.compile("^(HKCU|HKEY_CURRENT_USER)/", re.IGNORECASE)
_ADDRESS = re.compile(r"(?:(.+)!)?([A-Za-z]{1,3}[1-9][0-9]{0,6})")


def read_check(node: Node | None, files: State, *, windows: bool) -> dict[str, Expectation]:
    """Return the expectation for each path. Its `like` names the set-up file whose content is expected."""
    if node is None:
        return {}
    named: dict[str, Expectation] = {}
    for key, value in node.pairs():
        path = _checked_path(key, windows)
        if path in named:
            raise key.error(f"{brief(path)} is checked twice. Put all that must hold of it in one place.")
        named[path] = _expectation(key, path, value, files, windows)
    return named


def _checked_path(key: Node, windows: bool) -> str:
    """On Windows, an application's own state lies outside the episode's folder."""
    written = key.written.replace("\\", "/")
    if windows and (written == REGISTRY or written.startswith("~/AppData/")):
        return "~/" + replace(key, value=written.removeprefix("~/")).path(windows=True)
    return key.path(windows=windows)


def read_allow(node: Node | None) -> tuple[tuple[str, str], ...]:
    """Return (path, key) patterns. A single text may be either, and a mapping gives the keys of one file."""
    if node is None:
        return ()
    allowed = []
    for item in node.items():
        if item.is_text:
            pattern = _pattern(item)
            allowed += [("*" if pattern == "." else pattern, ""), ("*", pattern)]
            continue
        for path, keys in item.pairs():
            allowed += [(_pattern(path), _pattern(key)) for key in keys.items()]
    return tuple(allowed)


def _pattern(node: Node) -> str:
    """Return a glob in which the only wildcards are the * and ? written in the template, not [ or a parameter."""
    node.filled()
    written = Node(node.written.replace("[", "[[]"), node.file, node.line, {**node.params, "home": "."})
    text = written.text(glob.escape).replace("\\", "/")
    if re.match(r"[A-Za-z]:/|%\w+%/|/home/", text) or ".." in text.split("/"):
        raise node.error(f"{brief(text)} leaves the episode's folder. Write a path inside it, as Documents/a.txt.")
    return "/".join(part for part in text.split("/") if part not in ("", ".")) or "."


def _expectation(key: Node, path: str, node: Node, files: State, windows: bool) -> Expectation:
    def set_up(name: str, where: Node) -> Expectation:
        if not files.get(name):
            raise where.error(f"`files` sets up no file {brief(name)} to compare with.")
        return {"like": name}

    if node.is_text:
        word = node.choice("expectation", ("exists", "absent", "unchanged"))
        if word == "unchanged":
            return {"folder": False} | set_up(path, key)
        return {"absent": True} if word == "absent" else {"folder": names_folder(key)}
    if node.is_list or any(name.written.casefold() == "query" for name, _ in node.pairs()):
        if not node.value or any(item.is_text for item in node.items()):
            raise node.error("say what must hold, as {text: [first line, second line]}.")
        return {"folder": False, "queries": [read_query(item) for item in node.items()]}
    fields = node.fields([*_KEYS, "query"])
    if not fields:
        raise node.error("say what must hold, or write `exists`.")
    suffix = suffix_of(path)
    wanted: Expectation = {"folder": names_folder(key) or ("holds" in fields and suffix != ".zip")}
    for name, value in fields.items():
        if wanted["folder"] and name != "holds":
            raise value.error(f"a folder has no `{name}`. Use `holds`, or name a file in it.")
        if name != "same_as" and (suffix in databases.SUFFIXES or isinstance(files.get(path), Database)):
            raise value.error(f"`{name}` cannot check a database. Use {{query: SELECT ..., rows: [...]}}.")
        if _KEYS[name] and suffix not in _KEYS[name]:
            raise value.error(f"`{name}` reads only {' and '.join(_KEYS[name])} files.")
        if name in ("text", "contains", "lacks") and suffix in (".ods", ".odt", ".xls", ".doc"):
            raise value.error(f"`{name}` cannot read a {suffix} file. Use .xlsx or .docx.")
        if name in ("exact_text", *_CHOICES) and suffix in (".xlsx", ".docx", ".zip", ".ods", ".odt", ".xls", ".doc"):
            raise value.error(f"`{name}` reads only text files.")
        if not value.value and name not in ("text", "exact_text", "holds"):
            raise value.error(f"`{name}` has no value.")
        if name == "same_as":
            wanted |= set_up(value.path(windows=windows), value)
        elif name in _CHOICES:
            wanted[name] = value.choice(name.replace("_", " "), _CHOICES[name])
        elif name in ("text", "exact_text"):
            wanted[name] = "\n".join(line.text() for line in value.items())
        elif name == "holds":
            wanted[name] = sorted({_entry(item, windows) for item in value.items() if item.value})
        elif name == "settings":
            wanted[name] = _settings(value, "")
            if path == REGISTRY:
                wanted[name] = {_HIVE.sub("", key.replace("\\", "/")): one for key, one in wanted[name].items()}
        elif name == "paragraphs":
            wanted[name] = _paragraphs(value)
        elif name not in ("cells", "rows"):
            wanted[name] = [item.filled() for item in value.items()]
    if fields.keys() & {"cells", "rows"}:
        wanted["cells"] = _cells(fields, formulas=suffix == ".xlsx")
        wanted["rows"] = "rows" in fields
    return wanted


def _entry(node: Node, windows: bool) -> str:
    name = node.path(windows=windows)
    if "/" in name:
        raise node.error("`holds` lists what lies directly inside. Give a deeper path a check of its own.")
    return name


def _settings(node: Node, prefix: str) -> dict[str, list[str | None]]:
    found: dict[str, list[str | None]] = {}
    for key, value in node.pairs():
        name = prefix + key.filled().strip("/")
        if value.is_text or value.is_list:
            found[name] = [None if item.written.casefold() == "unset" else item.text() for item in value.items()]
        else:
            found |= _settings(value, f"{name}/")
    return found


def _cells(fields: dict[str, Node], *, formulas: bool) -> list[tuple[str, str, Expectation]]:
    """Return (sheet, address, expectation) for each cell. An empty name stands for the first sheet."""
    cells: dict[tuple[str, str], Expectation] = {}
    if "rows" in fields:
        rows = read_cells(fields["rows"], formulas=formulas)
        # The rows describe the whole sheet, so an emphasis that one cell names must be absent from the others.
        plain = {emphasis: False for cell in rows.values() for emphasis in EMPHASES if cell.get(emphasis)}
        cells = {("", address): plain | cell for address, cell in rows.items()}
    named_cells = fields["cells"].pairs() if "cells" in fields else []
    for key, value in named_cells:
        address = _ADDRESS.fullmatch(key.text())
        if not address:
            raise key.error(f"{brief(key.text())} is no cell. Write one address, as B5 or Sheet2!B5.")
        location = (address[1] or "").strip("'"), address[2].upper()
        asked = read_cell(value, formulas=formulas)
        replaced = ("value", "formula") if asked.keys() & {"value", "formula"} else ()
        cells[location] = {name: was for name, was in cells.get(location, {}).items() if name not in replaced} | asked
    return [(sheet, address, cell) for (sheet, address), cell in cells.items()]


def _paragraphs(node: Node) -> list[dict[str, list[str | None]]]:
    """List the accepted values for each aspect of each paragraph. None means the value that its style gives."""
    listed = [read_paragraph(item) for item in node.items()]
    while listed and not listed[-1]["text"].strip():
        listed.pop()
    # The list describes the whole document, so an emphasis that one paragraph names must be absent from the others.
    plain = {name: False for paragraph in listed for name in EMPHASES if name in paragraph}
    return [_paragraph(plain | paragraph) for paragraph in listed]


def _paragraph(given: Expectation) -> dict[str, list[str | None]]:
    text = given["text"].strip()
    accepted: dict[str, list[str | None]] = {documents.TEXT: [text]}
    if not text:
        return accepted
    for name, value in given.items():
        if name in EMPHASES:
            words = text if value is True else value
            accepted[name] = [documents.marked("true", words, text)] if words else [None, "false"]
        elif name == "style":
            style = documents.style_name(value)
            accepted[name] = [None if style == "normal" else style]
        elif name == "align":
            accepted[name] = [None, value] if value == "left" else [value]
        elif name == "size":
            accepted[name] = [f"{value:g}"]
    return accepted
