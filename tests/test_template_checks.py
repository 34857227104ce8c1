"""The checks that templates use, on right, wrong and troublesome files."""

import io
import os
import shutil
import socket
import subprocess
import zipfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from test_templates import template

from waa_rl.envs.templates import checks

SHEET = "[[Item, Price], [pen, 3], [ink, 4.5], [Sum, =SUM(B2:B3)]]"
XFCE = '<channel><property name="a"><property name="view" value="%s"/></property></channel>'
XCU = (
    '<oor:items xmlns:oor="http://openoffice.org/2001/registry"><item oor:path="/org.Common/Misc">'
    '<prop oor:name="Tips"><value>%s</value></prop></item></oor:items>'
)


def failure(folder, check, left, start="{}"):
    """`left` are the files at the end, written as a template's `files`."""
    head = "app: files\ninstruction: Do it.\n"
    shutil.rmtree(home := folder / "home", ignore_errors=True)
    home.mkdir()
    template(folder, f"{head}files: {left}\ncheck: {{done: exists}}").variant(0).write(home)
    return template(folder, f"{head}files: {start}\ncheck: {check}\nanswer: x").variant(0).failure(home)


@pytest.mark.parametrize(
    ("check", "start", "right", "wrong"),
    [
        ("{a: exists}", "{}", "{a: ''}", ["{}", "{a/: }", "{A: x}"]),
        ("{a/: exists}", "{}", "{a/: }", ["{a: x}"]),
        ("{a: absent}", "{a/b: x, c: y}", "{c: y}", ["{a/: , c: y}", "{}", "{c: z}"]),
        ("{a: {holds: [b, c/]}}", "{}", "{a/b: x, a/c/: , a/.~lock: , a/Thumbs.db: }", ["{a/b: x}", "{a: x}"]),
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
            "{a.docx: [{text: x, bold: yes, align: center}, {text: y, italic: on}, '']}",
            [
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
            ["{a.docx: [{text: x, style: Heading 2, size: 14}]}", "{a.docx: [{text: x, style: Heading 1}]}"],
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


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_text_is_read_as_notepad_saves_it(encoding):
    assert checks.first_failure([("a", {"text": "é\nb"})], lambda _: "é\r\nb\r\n".encode(encoding)) is None


@pytest.mark.skipif(not shutil.which("soffice"), reason="needs LibreOffice")
def test_what_libreoffice_saves_is_read_as_it_was_written(tmp_path):
    paragraphs = "[{text: x, bold: true, align: justify, size: 14}, {text: y, style: Heading 1}, {text: z, italic: on}]"
    files = f"{{a.xlsx: {SHEET}, same.xlsx: {SHEET}, a.docx: {paragraphs}, same.docx: {paragraphs}}}"
    check = f"{{a.xlsx: {{cells: {{B4: {{value: 7.5, formula: true}}}}}}, a.docx: {{paragraphs: {paragraphs}}}}}"
    variant = template(tmp_path, f"app: files\ninstruction: Save.\nfiles: {files}\ncheck: {check}").variant(0)
    variant.write(start := tmp_path / "start")
    for kind in ("xlsx", "docx"):
        office = ["soffice", f"-env:UserInstallation={(tmp_path / 'profile').as_uri()}", "--headless"]
        subprocess.run([*office, "--convert-to", kind, "--outdir", tmp_path, *start.glob(f"*.{kind}")], check=True)
    assert variant.failure(tmp_path) is None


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
    left = {path: file.data for path, file in office.files.items()}
    left[name] = buffer.getvalue() if inside else damaged(buffer.getvalue())
    assert (checks.first_failure(office.expectations, left.get) or name).startswith(name)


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


@pytest.mark.parametrize("walk", [checks._walk_by_descriptor, checks._walk_by_name])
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
def test_links_pipes_and_huge_or_damaged_files_score_nothing(tmp_path, monkeypatch, leave, walk):
    monkeypatch.setattr(checks, "_walk_by_descriptor", walk)  # the other walk is that of Windows
    variant = template(tmp_path, "app: files\ninstruction: Do it.\ncheck: {in/a.docx: {lacks: secret}}").variant(0)
    for folder in ("outside", "right/in", "home/in"):
        (tmp_path / folder).mkdir(parents=True)
    for folder in ("outside", "right/in"):
        (tmp_path / folder / "a.docx").write_bytes(packed("<a/>"))
    monkeypatch.chdir(tmp_path / "home/in")
    leave(tmp_path / "home/in/a.docx")
    open_before = len(list(Path("/proc/self/fd").iterdir()))
    assert variant.failure(tmp_path / "right") is None
    assert "cannot be read" in variant.failure(tmp_path / "home")
    assert len(list(Path("/proc/self/fd").iterdir())) == open_before
