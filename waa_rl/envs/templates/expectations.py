"""A template's `check`, as the plain data that `checks` judges by."""

import re
from pathlib import PurePosixPath
from typing import Any

from waa_rl.envs.templates.documents import (
    EMPHASES,
    File,
    Table,
    names_folder,
    read_cell,
    read_cells,
    read_paragraph,
    suffix_of,
)
from waa_rl.envs.templates.source import Node
from waa_rl.errors import brief

Expectation = dict[str, Any]

_KEYS = {
    **dict.fromkeys(("same_as", "text", "contains", "lacks", "holds", "settings"), ()),
    **dict.fromkeys(("cells", "rows"), (".xlsx", ".csv")),
    "sheets": (".xlsx",),
    "paragraphs": (".docx",),
}
"""Each with the only kinds of file that it can read, if it is particular."""
_ADDRESS = re.compile(r"(?:(.+)!)?([A-Za-z]{1,3}[1-9][0-9]{0,6})")


def read_check(node: Node | None, files: dict[str, File | None], *, windows: bool) -> dict[str, Expectation]:
    """`like` names the set-up file whose content is expected."""
    named: dict[str, Expectation] = {}
    for key, value in node.pairs() if node else ():
        if (path := key.path(windows=windows)) in named:
            raise key.error(f"{brief(path)} is checked twice. Put all that must hold of it in one place.")
        named[path] = _expectation(key, path, value, files, windows)

    def may_change(place: PurePosixPath) -> bool:
        unlisted = place.name not in named.get(str(place.parent), {}).get("holds", [place.name])
        hidden = place.name.startswith(".")  # applications rewrite their own files
        return hidden or unlisted or "absent" in named.get(str(place), {})

    for path, file in files.items():
        if path not in named and not any(map(may_change, [PurePosixPath(path), *PurePosixPath(path).parents[:-1]])):
            named[path] = {"folder": False, "like": path} if file else {"folder": True}
    return named


def _expectation(key: Node, path: str, node: Node, files: dict[str, File | None], windows: bool) -> Expectation:
    def set_up(name: str, where: Node) -> Expectation:
        if not files.get(name):
            raise where.error(f"`files` sets up no file {brief(name)} to compare with.")
        return {"like": name}

    if node.is_text:
        word = node.choice("expectation", ("exists", "absent", "unchanged"))
        if word == "unchanged":
            return {"folder": False} | set_up(path, key)
        return {"absent": True} if word == "absent" else {"folder": names_folder(key)}
    if not (fields := node.fields(_KEYS)):
        raise node.error("say what must hold, or write `exists`.")
    suffix = suffix_of(path)
    wanted: Expectation = {"folder": names_folder(key) or ("holds" in fields and suffix != ".zip")}
    for name, value in fields.items():
        if wanted["folder"] and name != "holds":
            raise value.error(f"a folder has no `{name}`. Use `holds`, or name a file in it.")
        if _KEYS[name] and suffix not in _KEYS[name]:
            raise value.error(f"`{name}` reads only {' and '.join(_KEYS[name])} files.")
        if name in ("text", "contains", "lacks") and suffix in (".ods", ".odt", ".xls", ".doc"):
            raise value.error(f"`{name}` cannot read a {suffix} file. Use .xlsx or .docx.")
        if not value.value and name not in ("text", "holds"):
            raise value.error(f"`{name}` has no value.")
        if name == "same_as":
            wanted |= set_up(value.path(windows=windows), value)
        elif name == "text":
            wanted[name] = "\n".join(line.text() for line in value.items())
        elif name == "holds":
            wanted[name] = sorted({_entry(item, windows) for item in value.items() if item.value})
        elif name == "settings":
            wanted[name] = _settings(value, "")
            wanted["optional"] = len(fields) == 1 and all(None in accepted for accepted in wanted[name].values())
        elif name == "paragraphs":
            wanted[name] = _paragraphs(value)
        elif name not in ("cells", "rows"):
            wanted[name] = [item.filled() for item in value.items()]
    if fields.keys() & {"cells", "rows"}:
        wanted["cells"] = _cells(fields, files.get(path), formulas=suffix == ".xlsx")
        wanted["no_other_cells"] = "rows" in fields
    return wanted


def _entry(node: Node, windows: bool) -> str:
    if "/" in (name := node.path(windows=windows)):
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


def _cells(fields: dict[str, Node], set_up: File | None, *, formulas: bool) -> list[tuple[str, str, Expectation]]:
    """Sheet, address and what must hold there. The first sheet is "", so that a task may rename it."""
    cells: dict[tuple[str, str], Expectation] = {}
    before = set_up.sheets if isinstance(set_up, Table) else {}
    first = fields["sheets"].items()[0].text() if "sheets" in fields else next(iter(before), "")
    if "rows" in fields:
        cells = {("", at): dict(cell) for at, cell in read_cells(fields["rows"], formulas=formulas).items()}
    elif "sheets" not in fields or len(fields["sheets"].items()) >= len(before):
        names = [item.text() for item in fields["sheets"].items()] if "sheets" in fields else list(before)
        for place, (name, sheet) in enumerate(before.items()):
            now = name if name in names else names[place]
            kept = {at: {k: v for k, v in c.items() if k != "value" or "formula" not in c} for at, c in sheet.items()}
            cells |= {("" if now == first else now, at): cell for at, cell in kept.items()}
    named = list(cells.values()) if "rows" in fields else []
    for key, value in fields["cells"].pairs() if "cells" in fields else ():
        if not (address := _ADDRESS.fullmatch(key.text())):
            raise key.error(f"{brief(key.text())} is no cell. Write one address, as B5 or Sheet2!B5.")
        sheet_name = (address[1] or "").strip("'")
        spot = "" if sheet_name == first else sheet_name, address[2].upper()
        asked = read_cell(value, formulas=formulas)
        replaced = ("value", "formula") if asked.keys() & {"value", "formula"} else ()
        cells[spot] = {name: was for name, was in cells.get(spot, {}).items() if name not in replaced} | asked
        named.append(asked)
    looks = {look for cell in named for look in EMPHASES if cell.get(look)}  # or formatting everything would pay
    return [(sheet_name, at, dict.fromkeys(sorted(looks), False) | cell) for (sheet_name, at), cell in cells.items()]


def _paragraphs(node: Node) -> list[Expectation]:
    """A format that one paragraph names must be absent from the others, or formatting everything would pay."""
    listed = [read_paragraph(item) for item in node.items()]
    for paragraph in listed:
        paragraph["text"] = paragraph["text"].strip()
        if "style" in paragraph:
            paragraph["style"] = paragraph["style"].replace(" ", "").lower()
        for name in paragraph.keys() & EMPHASES:
            if isinstance(paragraph[name], bool):
                paragraph[name] = paragraph["text"] * paragraph[name]
    while listed and not listed[-1]["text"]:
        listed.pop()
    plain = {name: "" for paragraph in listed for name in EMPHASES if name in paragraph}
    usual = {("align", "left"), ("style", "normal")}
    marks = sorted({(name, p[name]) for p in listed for name in ("align", "style", "size") if name in p} - usual)
    return [{"is": plain | p, "is_not": [m for m in marks if m[0] not in p and p["text"]]} for p in listed]
