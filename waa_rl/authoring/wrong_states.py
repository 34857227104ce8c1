"""Wrong states that the audit makes from a right one, or from a template's solution. They need no desktop."""

import io
import json
import re
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from waa_rl.envs.state.bounded import DAMAGED, decoded
from waa_rl.envs.state.databases import is_database, opened, quoted, tables_of
from waa_rl.envs.state.files import File, State, Stored, suffix_of
from waa_rl.envs.state.noise import Patterns, SettingsFile
from waa_rl.envs.state.settings import read_settings
from waa_rl.envs.templates import Variant
from waa_rl.envs.templates.variant import Solution

_JUNK = "qzxj"
_JUNK_ROW = f'<row r="9999"><c r="Z9999" t="inlineStr"><is><t>{_JUNK}</t></is></c></row></sheetData>'
_JUNK_PARAGRAPH = f"<w:body><w:p><w:r><w:t>{_JUNK}</w:t></w:r></w:p>"
_MAX_PER_KIND = 4


def with_one_more_change(variant: Variant, right: State) -> Iterator[tuple[str, State]]:
    """Yield (description, wrong state). Allowed changes are skipped, but one stray file is always tried."""
    check = variant.check
    changed = list(dict.fromkeys(change.path for change in variant.changes(right)))
    folders = [path.rpartition("/")[0] for path in (*changed, *variant.files) if not path.startswith(".")]
    folders += [path for path in changed if path in right and right[path] is None]
    strays = [f"{folder}/{_JUNK}".lstrip("/") for folder in dict.fromkeys([*folders, ""]) if folder in (*right, "")]
    for path in [path for path in strays if not check.allows(path)][-_MAX_PER_KIND:] or strays[:1]:
        yield f"a stray file {path}", right | {path: Stored(_JUNK.encode())}
        yield f"a stray folder {path}", right | {path: None}

    untouched = [path for path in variant.files if right.get(path) and path not in changed and path[0] != "."]
    for path in [path for path in untouched if not check.allows(path)][:_MAX_PER_KIND]:
        yield f"{path} deleted", {other: file for other, file in right.items() if other != path}

    for path in [path for path in changed if right.get(path) and not check.allows(path)][:_MAX_PER_KIND]:
        with suppress(*DAMAGED):  # A file that cannot be read cannot be edited either.
            for description, file in _edited(variant, path, right[path]):
                yield description, right | {path: file}


def _edited(variant: Variant, path: str, file: File | None) -> Iterator[tuple[str, File]]:
    assert file is not None
    allows = variant.check.allows
    suffix = suffix_of(path)
    known = variant.platform.noise.settings
    wanted = variant.check.expected.get(path, {})
    if variant.verify:  # The user's own check may be what refuses an edit, and it needs a sandbox.
        return
    if is_database(file.data):
        yield from _edited_database(variant, path, file)
    elif "settings" in wanted:
        facts = known.get(path, SettingsFile())
        parts = read_settings(file.data)
        keys = (key for key in (*facts.defaults(), _JUNK) if key not in wanted["settings"])
        if key := next((key for key in keys if not facts.is_noise(key) and not allows(path, key)), None):
            yield f"a second setting, {key}", Stored(json.dumps(parts | {key: _JUNK}).encode())
    elif suffix == ".xlsx" and not allows(path, "Z9999"):
        yield f"junk in a cell of {path}", _patched(file, "xl/worksheets/sheet1.xml", "</sheetData>", _JUNK_ROW)
    elif suffix == ".docx" and not allows(path, "paragraph 1"):
        yield f"a junk paragraph in {path}", _patched(file, "word/document.xml", "<w:body>", _JUNK_PARAGRAPH)
    elif suffix not in (".xlsx", ".docx", ".zip") and path not in known and not allows(path, "text"):
        yield f"a junk line in {path}", Stored(f"{decoded(file.data, 'strict').rstrip()}\n{_JUNK}\n".encode())


def _edited_database(variant: Variant, path: str, file: File) -> Iterator[tuple[str, File]]:
    """Delete a row that the right state has left as it was, from each table."""
    start, unseen = variant.start.get(path), variant.platform.noise.keys.get(path, Patterns())
    with opened(start.data if start else b"") as connection:
        before = tables_of(connection)
    for name, table in list(before.items())[:_MAX_PER_KIND]:
        with opened(file.data) as connection:
            now = tables_of(connection).get(name, table._replace(rows={})).rows
            same = (key for key, row in table.rows.items() if now.get(key) == row)
            for key in (key for key in same if not unseen.match(f"{name}/{key}")):
                if not variant.check.allows(path, f"{name}/{key}"):
                    where = " and ".join(f"{quoted(column)} is ?" for column in table.key_columns)
                    values = [table.rows[key][column] for column in table.key_columns]
                    connection.execute(f"delete from {quoted(name)} where {where}", values)
                    yield f"another row of {name} deleted", Stored(connection.serialize())
                    break


def _patched(file: File, member: str, old: str, new: str) -> File:
    """Replace `old` with `new` in one member of an archive. Raises ValueError if it is not there."""
    source = zipfile.ZipFile(io.BytesIO(file.data))
    content, count = re.subn(old.encode(), new.encode(), source.read(member), count=1)
    if not count:
        raise ValueError(f"{member} has no {old}")
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as copy:
        for name in source.namelist():
            copy.writestr(name, content if name == member else source.read(name))
    return Stored(buffer.getvalue())


def wrong_solutions(variant: Variant, siblings: dict[str, list[Variant]], other: Variant) -> dict[str, Solution]:
    """Return wrong solutions by description, as `wrong_steps` does for experts. `other` is another variant."""
    own = variant.solution
    assert own is not None and other.solution is not None
    attempts = {}
    if len(own.files) + len(own.remove) > 1:
        for path in list(own.files)[:_MAX_PER_KIND]:
            kept = {name: file for name, file in own.files.items() if name != path}
            attempts[f"the solution cut short, without writing {path}"] = replace(own, files=kept)
        for path in own.remove[:_MAX_PER_KIND]:
            gone = tuple(name for name in own.remove if name != path)
            attempts[f"the solution cut short, without removing {path}"] = replace(own, remove=gone)
    for name, others in siblings.items():
        theirs = {one.params[name]: one.solution for one in others if one.solution}
        for value, solution in list(theirs.items())[:_MAX_PER_KIND]:
            attempts[f"the solution for {value} in place of {variant.params[name]}"] = solution
        solutions = [*theirs.values(), own]
        attempts[f"the solutions for {variant.params[name]} and all its alternatives"] = Solution(
            {path: file for solution in solutions for path, file in solution.files.items()},
            tuple(path for solution in solutions for path in solution.remove),
        )
    return attempts | {"another variant's solution": other.solution}
