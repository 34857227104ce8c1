"""The files that a template sets up: text, workbooks, documents and archives."""

import csv
import html
import io
import json
import re
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from waa_rl.envs.state import databases, documents, workbooks
from waa_rl.envs.state.bounded import MAX_FILE_BYTES, Parts
from waa_rl.envs.state.files import Described, File, State, Stored, parents_of, suffix_of
from waa_rl.envs.state.values import NUMBER
from waa_rl.envs.templates.checks import EMPHASES
from waa_rl.envs.templates.source import Node
from waa_rl.envs.templates.sql import read_database
from waa_rl.errors import UserError, brief

ALIGNMENTS = ("left", "center", "right", "justify")

_EMPTY_WORKBOOK_BYTES = 5000
_EMPTY_DOCUMENT_BYTES = 37_000
_STYLES = ("Normal", "Title", "Subtitle", "Quote", "List Bullet", "List Number", *(f"Heading {n}" for n in (1, 2, 3)))
_ESCAPES: dict[str, Callable[[str], str]] = {
    **dict.fromkeys((".html", ".htm", ".xml", ".svg", ".xcu"), html.escape),
    ".json": lambda text: json.dumps(text, ensure_ascii=False)[1:-1],
}

Cells = dict[str, dict[str, Any]]
"""Maps each address to the cell's `value`, its `formula` without the equals sign, and its emphases."""


def size_of(files: State) -> int:
    return sum(file.size() if isinstance(file, Described) else len(file.data) for file in files.values() if file)


@dataclass
class Copied(Described):
    source: Path

    @property
    def data(self) -> bytes:  # type: ignore[override]
        try:
            return self.source.read_bytes()
        except OSError as error:
            raise UserError(f"Cannot read {self.source}: {error.strerror}.") from None

    def size(self) -> int:
        return self.source.stat().st_size

    def __repr__(self) -> str:
        return repr(Stored(self.data))


@dataclass
class Table(Described):
    sheets: dict[str, Cells]
    as_csv: list[list[str]] | None = None

    def size(self) -> int:
        return _EMPTY_WORKBOOK_BYTES + sum(len(c.get("value", "")) for s in self.sheets.values() for c in s.values())

    def outline(self, path: str) -> Parts:
        parts = {workbooks.SHEETS: "/".join(self.sheets)}
        for sheet, cells in self.sheets.items():
            for address, cell in cells.items():
                key = workbooks.key_of(sheet, address)
                if cell.get("value") or "formula" in cell:
                    parts[key] = cell.get("value", "")
                if "formula" in cell:
                    parts[f"{key}/formula"] = workbooks.plain_formula(cell["formula"])
                parts |= {f"{key}/{emphasis}": "true" for emphasis in EMPHASES if cell.get(emphasis)}
        return parts

    @cached_property
    def data(self) -> bytes:  # type: ignore[override]
        if self.as_csv is not None:
            written = io.StringIO()
            csv.writer(written, lineterminator="\n").writerows(self.as_csv)
            return written.getvalue().encode()
        from xlsxwriter import Workbook, utility  # slow to import, and most runs need none

        buffer = io.BytesIO()
        with Workbook(buffer, {"in_memory": True}) as book:
            for name, cells in self.sheets.items():
                sheet = book.add_worksheet(name)
                widths: dict[int, int] = {}
                for address, cell in cells.items():
                    text = cell.get("value", "")
                    cell_format = book.add_format({emphasis: 1 for emphasis in EMPHASES if cell.get(emphasis)})
                    if "formula" in cell:  # If no result is stored, the application computes one.
                        sheet.write_formula(address, cell["formula"], cell_format, text)
                    elif NUMBER.fullmatch(text):
                        sheet.write_number(address, float(text), cell_format)
                    else:
                        sheet.write_string(address, text, cell_format)
                    column = utility.xl_cell_to_rowcol(address)[1]
                    widths[column] = max(widths.get(column, 12), min(60, len(text) + 2))
                for column, width in widths.items():
                    sheet.set_column(column, column, width)
        return buffer.getvalue()


@dataclass
class Document(Described):
    paragraphs: list[dict[str, Any]]

    def size(self) -> int:
        return _EMPTY_DOCUMENT_BYTES + sum(len(paragraph["text"]) for paragraph in self.paragraphs)

    def outline(self, path: str) -> Parts:
        def aspects(given: dict[str, Any]) -> Parts:
            found = {documents.TEXT: given["text"].strip()} | {name: "true" for name in EMPHASES if given.get(name)}
            if given.get("style", "Normal") != "Normal":
                found["style"] = documents.style_name(given["style"])
            if given.get("align", "left") != "left":
                found["align"] = given["align"]
            if "size" in given:
                found["size"] = f"{given['size']:g}"
            return found

        return documents.as_parts([aspects(given) for given in self.paragraphs])

    @cached_property
    def data(self) -> bytes:  # type: ignore[override]
        import docx  # slow to import, and most runs need none
        from docx.enum.text import WD_ALIGN_PARAGRAPH
        from docx.shared import Pt

        document = docx.Document()
        for given in self.paragraphs:
            paragraph = document.add_paragraph(style=given.get("style"))
            run = paragraph.add_run(given["text"])
            run.bold, run.italic, run.underline = (given.get(name) or None for name in EMPHASES)
            if "size" in given:
                run.font.size = Pt(given["size"])
            if "align" in given:
                paragraph.alignment = getattr(WD_ALIGN_PARAGRAPH, given["align"].upper())
        buffer = io.BytesIO()
        document.save(buffer)
        return buffer.getvalue()


@dataclass
class Archive(Described):
    files: State

    def size(self) -> int:
        return size_of(self.files)

    @cached_property
    def data(self) -> bytes:  # type: ignore[override]
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as archive:
            for path, file in self.files.items():
                entry = zipfile.ZipInfo(path if file else f"{path}/", (2024, 1, 1, 0, 0, 0))
                entry.external_attr = (0o100644 if file else 0o40755) << 16
                archive.writestr(entry, file.data if file else b"")
        return buffer.getvalue()


def names_folder(key: Node) -> bool:
    return key.written.endswith(("/", "\\"))


def read_files(node: Node, *, windows: bool) -> State:
    if not node.value:
        return {}
    files: State = {}
    given: set[str] = set()
    folders: set[str] = set()
    for key, value in node.pairs():
        path, is_folder = key.path(windows=windows), names_folder(key)
        if is_folder and value.value:
            raise key.error("a folder has no content. Give each file in it a line, with its whole path.")
        if path == ".":
            raise key.error("the episode's folder is always there. Name a file or folder in it.")
        folded = path.casefold() if windows else path
        parents = parents_of(folded)
        is_in_a_file = any(parent in given and parent not in folders for parent in parents)
        if folded in given or is_in_a_file or (folded in folders and not is_folder):
            raise key.error(f"{brief(path)} clashes with a path above. A folder's path ends in a slash.")
        given.add(folded)
        folders.update([*parents, folded] if is_folder else parents)
        files[path] = None if is_folder else _file(path, value, windows)
    return files


def _file(path: str, node: Node, windows: bool) -> File:
    suffix = suffix_of(path)
    keys = [] if node.is_text or node.is_list else [key.written.casefold() for key, _ in node.pairs()]
    if "copy" in keys:
        return _copy(node.fields(["copy"])["copy"])
    if "sql" in keys:
        return read_database(node.fields(["sql"])["sql"])
    if suffix in databases.SUFFIXES and node.value:
        raise node.error("a database is made by {sql: ...}, or brought in by {copy: a file of yours}.")
    if suffix == ".zip":
        return Archive(read_files(node, windows=windows))
    if suffix == ".xlsx":
        named = node.fields(["sheets", "copy"])["sheets"].pairs() if keys else []
        sheets = {_sheet_name(name): _set_up_cells(rows) for name, rows in named}
        if len({name.casefold() for name in sheets}) < len(named):
            raise node.error("two sheets have the same name.")
        return Table(sheets or {"Sheet1": _set_up_cells(node)})
    if suffix == ".csv" and node.is_list:
        rows = [[cell.text() for cell in row.items()] for row in node.items()]
        return Table({"": read_cells(node, formulas=False)}, rows)
    if suffix == ".docx":
        return Document([_set_up_paragraph(item) for item in node.items()] if node.value else [])
    if suffix in (".xls", ".ods", ".doc", ".odt", ".pptx", ".odp"):
        raise node.error(f"a {suffix} file cannot be made from text. Use .xlsx or .docx, or {{copy: a file of yours}}.")
    lines = [item.text(_ESCAPES.get(suffix, str)) for item in node.items()]
    line_end = "\n" if node.is_list else ""
    return Stored("".join(line + line_end for line in lines).encode())


def _copy(node: Node) -> File:
    folder, name = node.file.parent, node.text().replace("\\", "/")
    source = folder / name
    if not source.resolve().is_relative_to(folder.resolve()) or not source.is_file():
        raise node.error(f"there is no file {brief(name)} in the template's folder, {folder}. Put it there.")
    if source.stat().st_size > MAX_FILE_BYTES:
        raise node.error(f"{brief(name)} is larger than {MAX_FILE_BYTES:,} bytes.")
    return Copied(source)


def _sheet_name(node: Node) -> str:
    name = _document_text(node)
    if not 1 <= len(name) <= 31 or re.search(r"[\\/?*:\[\]]|^'|'$", name):
        raise node.error(f"{brief(name)} cannot name a sheet: use 1 to 31 characters, and none of \\ / ? * : [ ].")
    return name


def _document_text(node: Node) -> str:
    text = node.text()
    if len(text) > 32_000 or re.search(r"[\x00-\x08\x0b-\x1f]", text):
        raise node.error("a cell or paragraph holds at most 32,000 characters, and no control character.")
    return text


def read_cell(node: Node, *, formulas: bool = True) -> dict[str, Any]:
    """Read one cell. An equals sign makes a formula only if it is written out, not if a parameter supplies it."""
    if node.is_text:
        is_formula = formulas and node.written.startswith("=")
        return {"formula": _formula(node)} if is_formula else {"value": _document_text(node)}
    cell: dict[str, Any] = {}
    for name, value in node.fields(["value", "formula", *EMPHASES]).items():
        if name == "value":
            cell[name] = _document_text(value)
        elif name == "formula" and not isinstance(value.flag_or_text(), bool):
            cell[name] = _formula(value)
        else:
            cell[name] = value.flag()
    return cell


def _formula(node: Node) -> str:
    """Read a formula, refusing any parameter value that could change its structure."""
    for name in node.names():
        value = node.params.get(name, "")
        if not re.fullmatch(r"-?[\w. ]*", value):
            raise node.error(f"${name} can be {brief(value)}, which would change this formula. Put it in a cell.")
    if node.written.count("(") != node.written.count(")"):
        raise node.error("this formula's brackets do not match. Put it in single quotes if it holds a comma.")
    return _document_text(node).removeprefix("=")


def read_cells(node: Node, *, formulas: bool = True) -> Cells:
    if node.value and not node.is_list:
        raise node.error("a sheet is a list of rows, each written as - [Item, Price].")
    return {
        f"{workbooks.column_name(x)}{y}": read_cell(cell, formulas=formulas)
        for y, row in enumerate(node.items(), 1)
        for x, cell in enumerate(row.items()[:16_384])
        if cell.value
    }


def _set_up_cells(node: Node) -> Cells:
    cells = read_cells(node)
    if any(isinstance(cell.get("formula"), bool) for cell in cells.values()):
        raise node.error("only a check can say `formula: true`. Write the formula out.")
    return cells


def read_paragraph(node: Node) -> dict[str, Any]:
    if node.is_text:
        return {"text": _document_text(node)}
    fields = node.fields(["text", *EMPHASES, "align", "style", "size"], ["text"])
    readers: dict[str, Callable[[Node], Any]] = {
        "text": _document_text,
        "align": lambda value: value.choice("alignment", ALIGNMENTS),
        "style": Node.filled,
        "size": lambda value: value.number(1, 999),
    }
    return {name: readers.get(name, Node.flag_or_text)(value) for name, value in fields.items()}


def _set_up_paragraph(node: Node) -> dict[str, Any]:
    paragraph = read_paragraph(node)
    if node.is_text:
        return paragraph
    for name, value in node.fields(paragraph).items():
        if name in EMPHASES:
            paragraph[name] = value.flag()
        elif name == "style":
            paragraph[name] = value.choice("style", [style.casefold() for style in _STYLES]).title()
    return paragraph
