"""The checks that templates use, on right, wrong and troublesome files."""

import io
import os
import re
import shutil
import socket
import subprocess
import zipfile
from dataclasses import replace
from pathlib import Path

import docx
import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from openpyxl.styles import Font, PatternFill
from test_templates import LINUX, template

from waa_rl.envs.state.compare import file_changes
from waa_rl.envs.state.files import Stored, read_parts
from waa_rl.envs.state.noise import Noise, Patterns, SettingsFile

SHEET = "[[Item, Price], [pen, 3], [ink, 4.5], [Sum, =SUM(B2:B3)]]"
XFCE = '<channel><property name="a"><property name="view" value="%s"/></property></channel>'
XCU = (
    '<oor:items xmlns:oor="http://openoffice.org/2001/registry"><item oor:path="/org.Common/Misc">'
    '<prop oor:name="Tips"><value>%s</value></prop></item></oor:items>'
)


HEAD = "app: files\ninstruction: Do it.\nanswer: x\n"


def variant_of(folder, check, start="{}", more="", platform=LINUX):
    return template(folder, f"{HEAD}files: {start}\ncheck: {check}\n{more}", platform).variant(0)


def failure(folder, check, left, start="{}", more="", platform=LINUX):
    """`left` are the files at the end, written as a template's `files`."""
    shutil.rmtree(home := folder / "home", ignore_errors=True)
    home.mkdir()
    variant_of(folder, "{done: exists}", left).write(home)
    variant = variant_of(folder, check, start, more, platform)
    return variant.failure(variant.read(home))


@pytest.mark.parametrize(
    ("check", "start", "right", "wrong"),
    [
        ("{a: exists}", "{}", "{a: ''}", ["{}", "{a/: }", "{A: x}"]),
        ("{a/: exists}", "{}", "{a/: }", ["{a: x}"]),
        ("{a: absent}", "{a/b: x, c: y}", "{c: y}", ["{a/: , c: y}", "{}", "{c: z}"]),
        (
            "{a: {holds: [b, c/]}}",
            "{}",
            "{a/b: x, a/c/: , a/.~lock.b#: , a/Thumbs.db: }",
            ["{a/b: x}", "{a/b: x, a/c/: , a/.d: }"],
        ),
        ("{a: {holds: c}}", "{a/b/d: x, a/c: y}", "{a/c: y}", ["{a/b/d: x, a/c: y}", "{a/c: z}"]),
        ("{a.zip: {holds: b}}", "{}", "{a.zip: {b/c: x}}", ["{a.zip: {b: x, c: y}}", "{a.zip: }"]),
        ("{a: {text: [x, y]}}", "{}", "{a: ['x ', y, '']}", ["{a: [x, '', y]}", "{a: [X, y]}", "{a: [x, y, z]}"]),
        ("{a: {contains: [x, y], lacks: z}}", "{}", "{a: yx}", ["{a: x}", "{a: xyz}"]),
        ("{a.docx: {contains: x y}}", "{}", "{a.docx: [w x y]}", ["{a.docx: [x, y]}"]),
        (
            "{a.xlsx: {cells: {b2: 7}}}",
            f"{{a.xlsx: {SHEET}}}",
            f"{{a.xlsx: {SHEET.replace('n, 3', 'n, 7.0')}}}",
            [f"{{a.xlsx: {SHEET.replace(*edit)}}}" for edit in [("n, 3", "n, 70"), ("3], [ink, 4.5", "7], [ink, 7")]],
        ),
        (
            "{a.xlsx: {cells: {A1: {formula: true}, B1: {formula: sum}}}}",
            "{}",
            "{a.xlsx: [[=C1, =SUM(C1:C2)]]}",
            ["{a.xlsx: [[=42, =SUM(C1:C2)]]}", "{a.xlsx: [[=C1, =C1+C2]]}"],
        ),
        (
            "{a.xlsx: {sheets: [New, B], cells: {B!A1: 2}}}",
            "{a.xlsx: {sheets: {A: [[1]], B: }}}",
            "{a.xlsx: {sheets: {New: [[1]], B: [[2]]}}}",
            ["{a.xlsx: {sheets: {A: [[1]], B: [[2]]}}}", "{a.xlsx: {sheets: {New: [[2]], B: [[2]]}}}"],
        ),
        (
            "{a.xlsx: {cells: {A1: {bold: true}}}}",
            "{a.xlsx: [[x, y]]}",
            "{a.xlsx: [[{value: x, bold: true}, y]]}",
            ["{a.xlsx: [[x, y]]}", "{a.xlsx: [[{value: x, bold: true}, {value: y, bold: true}]]}"],
        ),
        ("{a.csv: {rows: [[x, 007]]}}", "{}", "{a.csv: 'x,007'}", ["{a.csv: 'x,7'}", "{a.csv: 'x,007,y'}"]),
        (
            "{a.docx: {paragraphs: [{text: x, bold: true, align: center}, y]}}",
            "{}",
            "{a.docx: [{text: x, bold: yes, align: center}, y, '']}",
            [
                "{a.docx: [{text: x, bold: true, align: center}, {text: y, italic: on}]}",
                "{a.docx: [{text: x, align: center}, y]}",
                "{a.docx: [{text: x, bold: true, align: center}, {text: y, bold: true}]}",
                "{a.docx: [{text: x, bold: true, align: center}, {text: y, align: center}]}",
                "{a.docx: [{text: x, bold: true, align: center}]}",
            ],
        ),
        (
            "{a.docx: {paragraphs: [{text: x, style: Heading 1, size: 14}]}}",
            "{}",
            "{a.docx: [{text: x, style: heading 1, size: 14}]}",
            ["{a.docx: [{text: x, style: Heading 2, size: 14}]}", "{a.docx: [{text: x, style: Heading 1, size: 20}]}"],
        ),
        ("{a: {settings: {o/v/w: true}}}", "{}", "{a: ['[o/v]', w=true]}", ["{a: ['[o/v]', w=false, '[p]', w=true]}"]),
        ("{a: {settings: {v: {w: [unset, 0]}}}}", "{}", "{}", ["{a: ['[v]', w=1]}"]),
        ("{a: {settings: {b/c: true}}}", "{}", """{a: '{"b": {"c": true}}'}""", ["""{a: '{"b": 1}'}""", "{a: '{'}"]),
        ("{a: {settings: {a/view: List}}}", "{}", f"{{a: '{XFCE % 'List'}'}}", [f"{{a: '{XFCE % 'Icons'}'}}"]),
        ("{a: {settings: {org.Common/Misc/Tips: 2}}}", "{}", f"{{a: '{XCU % 2}'}}", [f"{{a: '{XCU % 3}'}}"]),
    ],
)
def test_a_check_holds_for_the_right_files_only(tmp_path, check, start, right, wrong):
    assert failure(tmp_path, check, right, start) is None
    assert all(failure(tmp_path, check, left, start) for left in wrong)


TEXTS = "{a: x, b: y, in/c: z}"
BOLD_HEAD = "[{value: Item, bold: true}, {value: Price, bold: true}]"
LETTER = "[{text: Title, style: Heading 1}, {text: one, italic: true}, two]"


@pytest.mark.parametrize(
    ("check", "start", "left", "reason"),
    [
        ("{a: absent}", TEXTS, "{b: y, in/c: z, in/a: x}", "in/a: it is new"),
        ("{a: absent}", TEXTS, "{b: y, in/c: z, .a: x}", ".a: it is new"),
        ("{a: absent}", TEXTS, "{b: y, in/c: z, New folder/: }", "New folder: it is new"),
        ("{a: absent}", TEXTS, "{b: Y, in/c: z}", "b: text went from 'y' to 'Y'"),
        ("{a: absent}", TEXTS, "{b: 'y ', in/c: z}", "b: text went from 'y' to 'y '"),
        ("{a: absent}", TEXTS, "{b/: , in/c: z}", "b: it has become a folder"),
        ("{a: absent}", "{a: x, .b: y}", "{}", ".b: it is gone"),
        ("{new/deep/d: exists}", TEXTS, "{a: x, b: y, in/c: z, new/deep/d: any}", None),
        ("{new/: exists}", TEXTS, "{a: x, b: y, in/c: z, new/c: z}", "new/c: it is new"),
        ("{new/: exists, in: absent}", TEXTS, "{a: x, b: y, new/c: z}", None),
        ("{new/: exists, in: absent}", TEXTS, "{a: x, b: y, new/c: other}", "new/c: it is new"),
        ("{a: {contains: new}}", "{a: [one, two]}", "{a: [one, two, a new line]}", None),
        ("{a: {contains: new}}", "{a: [one, two]}", "{a: [one, two and new]}", None),
        ("{a: {contains: new}}", "{a: [one, two]}", "{a: [new]}", "text went from"),
        ("{a: {contains: new}}", "{a: [one, two]}", "{a: [one, two, new, junk]}", "text went from"),
        ("{a: {lacks: two}}", "{a: [one, two]}", "{a: [one]}", None),
        ("{a: {lacks: two}}", "{a: [one, two]}", "{a: ''}", "text went from"),
        ("{a: {exact_text: x}}", "{a: 'x '}", "{a: 'x '}", "its text is 'x ', and not 'x'"),
        ("{a: {settings: {s/k: 1}}}", "{a: ['[s]', j=1]}", "{a: ['[s]', j=2, k=1]}", "s/j went from '1' to '2'"),
        ("{a.xlsx: {cells: {B1: 2}}}", "{a.xlsx: [[x, 1]]}", "{a.xlsx: [[x, 2, junk]]}", "Sheet1!C1 went from nothing"),
        ("{a.xlsx: {cells: {B1: 2}}}", "{a.xlsx: [[x, 1]]}", "{a.xlsx: [[x, {value: 2, italic: on}]]}", "B1/italic"),
        ("{a.xlsx: {cells: {B1: 2}}}", "{a.xlsx: [[x, 1]]}", "{a.xlsx: {sheets: {Sheet1: [[x, 2]], B: }}}", "sheets"),
        ("{b.xlsx: {cells: {B1: 2}}}", "{a.xlsx: [[x, 1]]}", "{a.xlsx: [[x, 1]], b.xlsx: [[x, 2]]}", None),
        ("{b.xlsx: {cells: {B1: 2}}}", "{a.xlsx: [[x, 1]]}", "{a.xlsx: [[x, 1]], b.xlsx: [[y, 2]]}", "Sheet1!A1"),
        (
            "{a.xlsx: {rows: [[new], [Item, Price]]}}",
            f"{{a.xlsx: [{BOLD_HEAD}]}}",
            f"{{a.xlsx: [[new], {BOLD_HEAD}]}}",
            None,
        ),
        (
            "{a.xlsx: {rows: [[Item, Price], [new]]}}",
            f"{{a.xlsx: [{BOLD_HEAD}]}}",
            "{a.xlsx: [[Item, Price], [new]]}",
            "A1/bold went from 'true' to nothing",
        ),
        (
            "{a.docx: {text: [Title, one, new, two]}}",
            f"{{a.docx: {LETTER}}}",
            f"{{a.docx: {LETTER.replace('two', '{text: new, italic: true}, two')}}}",
            None,
        ),
        (
            "{a.docx: {text: [Title, one, new, two]}}",
            f"{{a.docx: {LETTER}}}",
            f"{{a.docx: {LETTER.replace('two', 'new, {text: two, align: right}')}}}",
            "paragraph 4/align went from nothing to 'right'",
        ),
        ("{a.docx: {text: [Title, two]}}", f"{{a.docx: {LETTER}}}", "{a.docx: [Title, two]}", "paragraph 1/style"),
        ("{b.docx: {same_as: a.docx}}", "{a.docx: [x]}", "{a.docx: [x], b.docx: [{text: x, bold: on}]}", "1/bold"),
    ],
)
def test_a_check_is_the_asked_change_and_no_other(tmp_path, check, start, left, reason):
    found = failure(tmp_path, check, left, start)
    assert found is None if reason is None else reason in found


@pytest.mark.parametrize(
    ("allow", "is_paid"),
    [
        ("[out, s/j, C1]", True),
        ("[out/*/*.bak, {c.ini: s}, {a.xlsx: ['Sheet1!C?']}]", True),
        ("['.\\out\\', c.ini, a.xlsx]", True),
        ("[out, s/j]", False),
        ("[out/deep, {a.xlsx: [s/j, C1]}]", False),
        ("[ou, s/j, C1]", False),
        ("[$any, s/j, C1]", False),
    ],
)
def test_allow_exempts_paths_and_keys(tmp_path, allow, is_paid):
    check, start = "{c.ini: {settings: {s/k: 1}}}", "{c.ini: '[s]', a.xlsx: [[x]]}"
    left = "{c.ini: ['[s]', k=1, j=2], a.xlsx: [[x, '', y]], out/deep/a.bak: x}"
    more = f"allow: {allow}\nparams: {{any: {{one_of: ['*']}}}}"
    assert (failure(tmp_path, check, left, start, more) is None) == is_paid


def test_noise_costs_nothing_and_an_unset_key_equals_its_default(tmp_path):
    settings = SettingsFile(Patterns(["window"]), defaults={"view/tabs": "8", "view/wrap": "false"}.copy)
    platform = replace(LINUX, noise=Noise(Patterns([".cache", ".app"]), {".app/rc": settings}))

    def judged(check, lines):
        left = f"{{.cache/x: y, .app/log: z, .app/rc: {lines}}}"
        return failure(tmp_path, f"{{.app/rc: {{settings: {check}}}}}", left, platform=platform)

    assert judged("{view/wrap: true}", "['[view]', wrap=true, tabs=uint32 8, '[window]', width=9]") is None
    assert "view/tabs went from '8' to '4'" in judged("{view/wrap: true}", "['[view]', wrap=true, tabs=uint32 4]")
    assert judged("{view/tabs: 8, view/wrap: unset}", "['[view]', wrap=false]") is None


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_text_is_read_as_notepad_saves_it_unless_the_check_names_its_form(tmp_path, encoding):
    saved = Stored("é\r\nb\r\n".encode(encoding))
    for check in ("{text: [é, b]}", "{same_as: a}"):
        variant = variant_of(tmp_path, f"{{b: {check}}}", "{a: [é, b]}")
        assert variant.failure(variant.start | {"b": saved}) is None
    variant = variant_of(tmp_path, "{a: {encoding: utf-8-bom, line_ends: crlf}}", "{a: [é, b]}")
    assert (variant.failure({"a": saved}) is None) == (encoding == "utf-8-sig")
    assert "line ends lf" in variant.failure({"a": Stored("é\nb".encode("utf-8-sig"))})


def test_a_change_of_permissions_is_a_change(tmp_path):
    variant = variant_of(tmp_path, "{b: absent}", "{a: x}")
    variant.write(home := tmp_path / "home")
    (home / "a").chmod(0o444)
    assert "permissions went from nothing to 'read-only'" in variant.failure(variant.read(home))


def saved(document):
    document.save(buffer := io.BytesIO())
    return Stored(buffer.getvalue())


@pytest.mark.parametrize(
    ("edit", "key"),
    [
        (lambda sheet: setattr(sheet["E9"], "fill", PatternFill("solid", "FF0000")), "E9/fill"),
        (lambda sheet: setattr(sheet["B2"], "number_format", "0.0%"), "B2/number format"),
        (lambda sheet: setattr(sheet["A2"], "font", Font(name="Calibri", size=20)), "A2/size"),
        (lambda sheet: setattr(sheet.row_dimensions[3], "hidden", True), "row 3/hidden"),
        (lambda sheet: sheet.merge_cells("D1:E1"), "merged"),
        (lambda sheet: setattr(sheet.column_dimensions["A"], "width", 40), None),
    ],
)
def test_what_another_library_changes_in_a_workbook_is_seen(office, edit, key):
    before = office.files["a.xlsx"]
    book = openpyxl.load_workbook(io.BytesIO(before.data))
    edit(book.active)
    assert [change.key for change in file_changes("a.xlsx", before, saved(book))] == ([f"Sheet1!{key}"] if key else [])


@pytest.mark.parametrize(
    ("edit", "key"),
    [
        (lambda document: setattr(document.paragraphs[0].runs[0].font, "strike", True), "paragraph 1/strike"),
        (lambda document: setattr(document.paragraphs[0].runs[0], "style", "Strong"), "paragraph 1/bold"),
        (lambda document: setattr(document.styles["Normal"].font, "bold", True), "style normal/bold"),
        (lambda document: setattr(document.sections[0].header.paragraphs[0], "text", "x"), "header"),
        (lambda document: document.add_table(1, 1), "table row 1"),
        (lambda document: document.add_paragraph(), None),
    ],
)
def test_what_another_library_changes_in_a_document_is_seen(office, edit, key):
    before = office.files["a.docx"]
    edit(document := docx.Document(io.BytesIO(before.data)))
    assert [change.key for change in file_changes("a.docx", before, saved(document))] == ([key] if key else [])


def test_a_described_file_knows_its_keys_without_its_bytes(tmp_path):
    paragraphs = "[{text: x, bold: true, align: right, size: 14}, {text: y, style: Heading 1}, '']"
    files = variant_of(tmp_path, "{a: exists}", f"{{a.xlsx: [{BOLD_HEAD}, [x, =B1]], a.docx: {paragraphs}}}").files
    for path, file in files.items():
        read = {key: value for key, value in read_parts(path, file.data).items() if not key.startswith("style ")}
        assert file.outline(path) == read


@pytest.mark.skipif(not shutil.which("soffice"), reason="needs LibreOffice")
def test_what_libreoffice_saves_is_read_as_it_was_written(tmp_path):
    paragraphs = "[{text: x, bold: true, align: justify, size: 14}, {text: y, style: Heading 1}, {text: z, italic: on}]"
    files = f"{{a.xlsx: {SHEET}, same.xlsx: {SHEET}, a.docx: {paragraphs}, same.docx: {paragraphs}}}"
    check = f"{{a.xlsx: {{cells: {{B4: {{value: 7.5, formula: true}}}}}}, a.docx: {{paragraphs: {paragraphs}}}}}"
    variant = template(tmp_path, f"app: files\ninstruction: Save.\nfiles: {files}\ncheck: {check}").variant(0)
    variant.write(start := tmp_path / "start")
    for kind in ("xlsx", "docx"):
        office = ["soffice", f"-env:UserInstallation={(tmp_path / 'profile').as_uri()}", "--headless"]
        subprocess.run(
            [*office, "--convert-to", kind, "--outdir", tmp_path / "saved", *start.glob(f"*.{kind}")], check=True
        )
    assert variant.failure(variant.read(tmp_path / "saved")) is None


@pytest.fixture(scope="module")
def office(tmp_path_factory):
    files = f"{{a.xlsx: {SHEET}, a.docx: [x]}}"
    text = f"app: files\ninstruction: Do it.\nfiles: {files}\nanswer: x"
    return template(tmp_path_factory.mktemp("office"), text).variant(0)


@given(st.sampled_from(["a.xlsx", "a.docx"]), st.integers(0, 10**6), st.binary(max_size=3), st.booleans())
def test_damage_anywhere_in_a_document_gives_a_verdict(office, name, place, noise, inside):
    def damaged(data):
        return data[: place % len(data)] + noise + data[place % len(data) + 2 :]

    original = zipfile.ZipFile(io.BytesIO(office.files[name].data))
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as copy:
        for part in (part for part in original.namelist() if part.startswith(("xl/", "word/doc"))):
            copy.writestr(part, damaged(original.read(part)) if inside and len(part) % 3 else original.read(part))
    left = Stored(buffer.getvalue() if inside else damaged(buffer.getvalue()))
    found = office.failure(office.files | {name: left})
    if found is None:  # The damage has missed all that is read.
        assert not list(file_changes(name, office.files[name], left))
    else:
        assert found.startswith(f"not asked for: {name}")


def packed(content, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", method) as archive:
        archive.writestr("word/document.xml", content)
    return buffer.getvalue()


def sparse(path):
    path.touch()
    os.truncate(path, 2**36)


def bound_socket(path):
    with socket.socket(socket.AF_UNIX) as bound:
        bound.bind(path.name)


@pytest.mark.parametrize(
    "leave",
    [
        lambda path: path.symlink_to("../../outside/a.docx"),
        lambda path: (path.parent.rmdir(), path.parent.symlink_to("../outside")),
        os.mkfifo,
        bound_socket,
        sparse,
        lambda path: path.write_bytes(b"plain text"),
        lambda path: path.write_bytes(packed("<a>x</a>")[:-30]),
        lambda path: path.write_bytes(packed(" " * 30_000_000)),
        lambda path: path.write_bytes(packed("<a/>", zipfile.ZIP_BZIP2)),
        lambda path: path.write_bytes(packed('<!DOCTYPE a [<!ENTITY e "x">]><a>&e;</a>')),
        lambda path: path.write_bytes(packed(f'<a xmlns="{"n" * 5000}"><b/></a>')),
        lambda path: path.write_bytes(packed("<a>" + "<b/>" * 600_000 + "</a>")),
    ],
)
def test_links_pipes_and_huge_or_damaged_files_score_nothing(tmp_path, monkeypatch, leave):
    variant = template(tmp_path, "app: files\ninstruction: Do it.\ncheck: {in/a.docx: {lacks: secret}}").variant(0)
    for folder in ("outside", "right/in", "home/in"):
        (tmp_path / folder).mkdir(parents=True)
    for folder in ("outside", "right/in"):
        (tmp_path / folder / "a.docx").write_bytes(packed("<a/>"))
    monkeypatch.chdir(tmp_path / "home/in")
    leave(tmp_path / "home/in/a.docx")
    open_before = len(list(Path("/proc/self/fd").iterdir()))
    assert variant.failure(variant.read(tmp_path / "right")) is None
    assert re.match(r"in/a.docx: it (cannot be read|is missing)", variant.failure(variant.read(tmp_path / "home")))
    assert len(list(Path("/proc/self/fd").iterdir())) == open_before
