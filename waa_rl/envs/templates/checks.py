"""Judging the files that an episode left. An agent wrote them, so every read is bounded and follows no link.

A Windows guest runs this same source, so it needs Python 3.9 and the standard library only.
"""

from __future__ import annotations

import csv
import errno
import hashlib
import io
import json
import math
import os
import re
import stat
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import islice
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

MAX_FILE_BYTES = 8_000_000
"""Of a file, and of all that is unpacked from it."""
MAX_ENTRIES = 10_000
MAX_ELEMENTS = 200_000

NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]{1,15})?")
"""What counts as a number, where 007 does not."""

Json = dict[str, Any]

_LITTER = re.compile(r"\.|~\$|(desktop\.ini|thumbs\.db)$", re.IGNORECASE)
# What a parser would multiply: entities, a long namespace, and UTF-16, in which neither would be seen here.
_EXPANDS = re.compile(rb"""<!DOCTYPE|\sxmlns[^=\s]*\s*=\s*("[^"]{200}|'[^']{200})|\0""")
_ALIGNMENTS = {"start": "left", "end": "right", "both": "justify"}
_W = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"
_OOR = "{http://openoffice.org/2001/registry}"
_RELATION = "{http://schemas.openxmlformats.org/officeDocument/2006/relationships}id"


class Unreadable(Exception):
    """Something is there, but it is a link, a pipe, too large, or not what its name says."""


DAMAGED = (
    *(Unreadable, zipfile.BadZipFile, zlib.error, struct.error, ElementTree.ParseError, csv.Error),
    *(ValueError, LookupError, EOFError, RuntimeError, OverflowError),
)


def read(root: str, path: str) -> bytes | list[str] | None:
    """A file's bytes, the names in a folder, or None if nothing is there."""
    try:
        with ExitStack() as stack:
            place = (_walk_by_name if os.name == "nt" else _walk_by_descriptor)(root, path.split("/"), stack)
            mode = os.stat(place).st_mode
            if stat.S_ISDIR(mode):
                return [entry.name for entry in islice(stack.enter_context(os.scandir(place)), MAX_ENTRIES)]
            if not stat.S_ISREG(mode):
                raise Unreadable("it is not an ordinary file")
            data = stack.enter_context(open(place, "rb", closefd=isinstance(place, str))).read(MAX_FILE_BYTES + 1)
    except FileNotFoundError:
        return None
    except OSError as error:
        if error.errno == errno.ENOTDIR:
            return None
        # On Windows a refusal means that a program holds the file, which is no verdict on the agent.
        if os.name != "nt" and error.errno in (errno.ELOOP, errno.EACCES, errno.ENXIO):
            raise Unreadable("it is a link or socket, or may not be read") from None
        raise
    if len(data) > MAX_FILE_BYTES:
        raise Unreadable("it is too large")
    return data


def _walk_by_descriptor(root: str, parts: list[str], stack: ExitStack) -> int | str:
    """The application may still be running, so no name is looked up twice."""
    place = os.open(root, os.O_RDONLY | os.O_DIRECTORY)
    stack.callback(os.close, place)
    for part in parts:
        place = os.open(part, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=place)
        stack.callback(os.close, place)
    return place


def _walk_by_name(root: str, parts: list[str], stack: ExitStack) -> int | str:
    for part in parts:
        if part != "." and part not in os.listdir(root):  # letter case counts, as it does on Linux
            raise FileNotFoundError(part)
        root = os.path.join(root, part)
        status = os.lstat(root)
        if stat.S_ISLNK(status.st_mode) or getattr(status, "st_reparse_tag", False):
            raise Unreadable("it is a link")
    return root


def _xml(data: bytes) -> Element:
    if data.count(b"<") > MAX_ELEMENTS or _EXPANDS.search(data):
        raise Unreadable("it is too large")
    return ElementTree.fromstring(data)


class _Archive:
    def __init__(self, data: bytes) -> None:
        self._zip = zipfile.ZipFile(io.BytesIO(data))
        self._left = MAX_FILE_BYTES
        self.names = self._zip.namelist()

    def spend(self, size: int) -> None:
        self._left -= size
        if self._left < 0:
            raise Unreadable("it is too large")

    def xml(self, name: str) -> Element:
        if self._zip.getinfo(name).compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise Unreadable("it is packed in a way that cannot be bounded")
        with self._zip.open(name) as member:
            data = member.read(self._left + 1)
        self.spend(len(data) + 1000)
        return _xml(data)


def _decoded(data: bytes) -> str:
    return data.decode(json.detect_encoding(data), "replace").replace("\r\n", "\n")


def _is_on(switch: Element | None, attribute: str) -> bool:
    return switch is not None and switch.get(attribute) not in ("0", "false", "none")


def column_name(index: int) -> str:
    return (column_name(index // 26 - 1) if index >= 26 else "") + chr(ord("A") + index % 26)


def _sheets(path: str, data: bytes) -> dict[str, dict[str, Json]]:
    """The cells that hold something, by sheet and address."""
    if path.lower().endswith(".csv"):
        if data.count(b",") + data.count(b"\n") + data.count(b"\r") > MAX_ELEMENTS:
            raise Unreadable("it is too large")
        rows = enumerate(csv.reader(io.StringIO(_decoded(data))), 1)
        return {"": {f"{column_name(x)}{y}": {"value": v} for y, row in rows for x, v in enumerate(row) if v}}

    def text_of(holder: Element) -> str:
        return "".join(part.text or "" for part in holder.findall("{*}t") + holder.findall("{*}r/{*}t"))

    book = _Archive(data)
    strings = [text_of(s) for s in book.xml("xl/sharedStrings.xml")] if "xl/sharedStrings.xml" in book.names else []
    styles = book.xml("xl/styles.xml")
    switches = {"bold": "{*}b", "italic": "{*}i", "underline": "{*}u"}
    fonts = [{k: _is_on(f.find(tag), "val") for k, tag in switches.items()} for f in styles.findall("{*}fonts/*")]
    looks = [fonts[int(style.get("fontId", "0"))] for style in styles.findall("{*}cellXfs/*")]
    places = {link.get("Id"): link.get("Target", "") for link in book.xml("xl/_rels/workbook.xml.rels")}
    sheets: dict[str, dict[str, Json]] = {}
    for sheet in book.xml("xl/workbook.xml").findall("{*}sheets/*"):
        place, cells = places[sheet.get(_RELATION)], sheets.setdefault(sheet.get("name", ""), {})
        for cell in book.xml(place[1:] if place.startswith("/") else f"xl/{place}").findall("{*}sheetData/*/{*}c"):
            value, kind, formula = cell.findtext("{*}v", ""), cell.get("t"), cell.findtext("{*}f")
            if kind == "s":
                value = strings[int(value)]
                book.spend(len(value))
            elif kind == "inlineStr":
                value = "".join(map(text_of, cell.findall("{*}is")))
            elif kind == "b":
                value = "TRUE" if value == "1" else "FALSE"
            elif kind in (None, "n") and value:
                value = f"{float(value):.15g}"
            if value or formula is not None:
                cells[cell.get("r", "")] = {"value": value, "formula": formula, **looks[int(cell.get("s", "0"))]}
    return sheets


def _paragraphs(data: bytes) -> list[Json]:
    """Those of the body, without the empty ones at its end. `bold` and its like hold the text that is so."""

    def setting(holder: Element, place: str, default: str) -> str:
        found = holder.find(place)
        return default if found is None else found.get(f"{_W}val", default)

    def text_of(run: Element) -> str:
        return "".join({f"{_W}t": part.text or "", f"{_W}tab": "\t", f"{_W}br": "\n"}.get(part.tag, "") for part in run)

    found = []
    for paragraph in _Archive(data).xml("word/document.xml").findall("{*}body/{*}p"):
        runs = [run for part in paragraph for run in ([part] if part.tag == f"{_W}r" else part.findall("{*}r"))]
        runs = [run for run in runs if text_of(run)]
        align = setting(paragraph, "{*}pPr/{*}jc", "left")
        sizes = {setting(run, "{*}rPr/{*}sz", "0") for run in runs}
        facts = {
            "text": "".join(map(text_of, runs)).strip(),
            "align": _ALIGNMENTS.get(align, align),
            "style": setting(paragraph, "{*}pPr/{*}pStyle", "Normal").lower(),
            "size": float(sizes.pop()) / 2 if len(sizes) == 1 else 0,
        }
        for name in ("bold", "italic", "underline"):
            marked = (run for run in runs if _is_on(run.find("{*}rPr/{*}" + name[0]), f"{_W}val"))
            facts[name] = "".join(map(text_of, marked)).strip()
        found.append(facts)
    while found and not found[-1]["text"]:
        found.pop()
    return found


def _text(path: str, data: bytes) -> str:
    suffix = path.lower().rpartition(".")[2]
    if suffix == "docx":
        return "\n".join(paragraph["text"] for paragraph in _paragraphs(data))
    if suffix == "xlsx":
        return "\n".join(cell["value"] for cells in _sheets(path, data).values() for cell in cells.values())
    return "\n".join(_Archive(data).names) if suffix == "zip" else _decoded(data)


def _tidy(text: str) -> str:
    return "\n".join(line.rstrip() for line in text.rstrip().split("\n"))


def _formula(text: str | None) -> str:
    return "".join((text or "").upper().split())


def digest(path: str, data: bytes) -> str:
    """Of what a file says, which stays the same when an application saves it again."""
    said: object
    if path.lower().endswith(".xlsx"):
        sheets = _sheets(path, data).values()
        said = [sorted((at, _formula(c["formula"]) or c["value"]) for at, c in cells.items()) for cells in sheets]
    elif path.lower().endswith(".docx"):
        said = _text(path, data)
    else:
        said = data.replace(b"\r\n", b"\n").rstrip(b"\n")
    return hashlib.sha256(ascii(said).encode()).hexdigest()[:32]


def _setting(data: bytes, key: str) -> str | None:
    text = _decoded(data).lstrip()
    group, _, name = key.rpartition("/")
    if text.startswith("{"):
        found = json.loads(text)
        for part in key.split("/"):
            found = found.get(part) if isinstance(found, dict) else None
        return found if found is None or isinstance(found, str) else json.dumps(found)
    if text.startswith("<"):
        holders = [_xml(data)]
        if holders[0].tag == f"{_OOR}items":  # LibreOffice
            items = (item for item in holders[0] if item.get(f"{_OOR}path") == f"/{group}")
            return next((p.findtext("value") for item in items for p in item if p.get(f"{_OOR}name") == name), None)
        for part in key.split("/"):  # Xfce
            holders = [child for holder in holders for child in holder if child.get("name") == part]
        return holders[-1].get("value") if holders else None
    section, value = "", None
    for line in text.split("\n"):  # configparser takes quadratic time on some lines
        left, equals, right = (part.strip() for part in line.partition("="))
        if left.startswith("[") and left.endswith("]") and not equals:
            section = left[1:-1]
        elif equals and (section, left) == (group, name):
            value = right.strip("'\"")
    return value


def same_value(found: str, wanted: str) -> bool:
    found, wanted = found.strip(), wanted.strip()
    if NUMBER.fullmatch(wanted) and re.fullmatch(r"-?[0-9]{1,20}(\.[0-9]{1,30})?([eE][-+]?[0-9]{1,2})?", found):
        return math.isclose(float(found), float(wanted), rel_tol=1e-14, abs_tol=1e-9)
    return found.lower() == wanted.lower() if wanted.lower() in ("true", "false") else found == wanted


def _cell_fits(cell: Json, wanted: Json) -> bool:
    formula, asked = _formula(cell.get("formula")), wanted.get("formula")
    if asked is not None and not (
        _formula(asked) in formula if isinstance(asked, str) else asked == bool(re.search(r"[A-Z]\$?[0-9:]", formula))
    ):
        return False
    return ("value" not in wanted or same_value(cell.get("value", ""), wanted["value"])) and all(
        cell.get(look, False) == wanted[look] for look in ("bold", "italic", "underline") if look in wanted
    )


def _mismatches(path: str, content: bytes | list[str] | None, wanted: Json) -> Iterator[str]:
    if wanted.get("absent") or content is None:
        if bool(wanted.get("absent")) != (content is None) and not wanted.get("optional"):
            yield "it is missing" if content is None else "it is there"
        return
    if isinstance(content, list) != bool(wanted.get("folder", isinstance(content, list))):
        yield "it is a folder" if isinstance(content, list) else "it is not a folder"
        return
    if "holds" in wanted:
        names = content if isinstance(content, list) else {n.split("/")[0] for n in _Archive(content).names}
        if (names := sorted(n for n in names if n in wanted["holds"] or not _LITTER.match(n))) != wanted["holds"]:
            yield f"it holds {names[:20]}"
    if isinstance(content, list):
        return
    if "digest" in wanted and digest(wanted["like"], content) != wanted["digest"]:
        yield f"its content is not what {wanted['like']} began with"
    if wanted.keys() & {"text", "contains", "lacks"}:
        text = _text(path, content)
        if "text" in wanted and _tidy(text) != _tidy(wanted["text"]):
            yield f"its text is {text[:200]!r}"
        yield from (f"it lacks {part!r}" for part in wanted.get("contains", ()) if part not in text)
        yield from (f"it contains {part!r}" for part in wanted.get("lacks", ()) if part in text)
    if wanted.keys() & {"cells", "sheets"}:
        sheets = _sheets(path, content)
        first = next(iter(sheets), "")
        if wanted.get("sheets", list(sheets)) != list(sheets):
            yield f"its sheets are {list(sheets)[:20]}"
        for sheet, at, asked in wanted.get("cells", ()):
            if not _cell_fits(cell := sheets.get(sheet or first, {}).get(at, {}), asked):
                yield f"{at} is {cell or 'empty'}"
        if wanted.get("no_other_cells"):
            named = {at for sheet, at, _ in wanted["cells"] if (sheet or first) == first}
            yield from (f"{at} is not empty" for at in sheets[first] if at not in named)
    if "paragraphs" in wanted:
        paragraphs = _paragraphs(content)
        if len(paragraphs) != len(wanted["paragraphs"]):
            yield f"it has {len(paragraphs)} paragraphs"
        for number, (found, asked) in enumerate(zip(paragraphs, wanted["paragraphs"]), 1):
            wrong = [key for key, value in asked["is"].items() if found[key] != value]
            wrong += [key for key, value in asked["is_not"] if found[key] == value]
            yield from (f"paragraph {number} has the {key} {found[key]!r}" for key in wrong)
    for key, accepted in wanted.get("settings", {}).items():
        value = _setting(content, key)
        if not any(one is value if one is None or value is None else same_value(value, one) for one in accepted):
            yield f"{key} is {'unset' if value is None else repr(value)}"


def first_failure(expectations: list[tuple[str, Json]], reader: Any) -> str | None:
    """Why the check fails, or None if it holds. `reader` takes a path, and answers as `read` does."""
    for path, wanted in expectations:
        try:
            reason = next(_mismatches(path, reader(path), wanted), None)
        except DAMAGED as error:
            reason = f"it cannot be read ({error})"
        if reason:
            return f"{path}: {reason}"[:400]
    return None
