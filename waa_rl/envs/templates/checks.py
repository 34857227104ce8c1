"""Tests whether a state meets a template's `check`. The module `unasked` finds any other changes.

A Windows guest runs this too, so it needs Python 3.9 and the standard library only.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from waa_rl.envs.state import documents, workbooks
from waa_rl.envs.state.bounded import DAMAGED, Parts, decoded
from waa_rl.envs.state.compare import file_changes, from_first_difference, shown
from waa_rl.envs.state.databases import is_database
from waa_rl.envs.state.files import ENCODING, LINE_ENDS, TEXT, File, Refused, State, suffix_of, text_form
from waa_rl.envs.state.noise import Noise, SettingsFile
from waa_rl.envs.state.settings import plain_setting, read_settings
from waa_rl.envs.state.values import same_value, tidy
from waa_rl.envs.templates import queries

Expectation = dict[str, Any]
"""What must hold of one path, as plain data. `expectations.read_check` makes it."""

OUTSIDE = "~"
"""The name under which a Windows state holds the user's other folders."""
REGISTRY, APPDATA = "~/registry", "~/AppData"
"""Where such a state has an application's registry keys, as one settings file, and its folders."""

EMPHASES = ("bold", "italic", "underline")
FORM = {"encoding": ENCODING, "line_ends": LINE_ENDS}
"""A template's keys for a text file's form, mapped to the state's. The form counts only if the check names it."""


def first_unmet(expected: dict[str, Expectation], before: State, after: State, noise: Noise) -> str | None:
    """Describe the first expectation that `after` does not meet, or return None if it meets them all."""
    for path, wanted in expected.items():
        try:
            reason = next(_mismatches(path, wanted, before, after, noise), None)
        except DAMAGED as error:
            reason = f"it cannot be read ({error})"
        if reason:
            return f"{path}: {reason}"[:400]
    return None


def text_of(path: str, file: File) -> str:
    """The text that `text`, `contains` and `lacks` look at."""
    suffix = suffix_of(path)
    if suffix == ".docx":
        return "\n".join(paragraph[documents.TEXT] for paragraph in documents.paragraphs_of(file.outline(path)))
    if suffix == ".xlsx":
        return "\n".join(workbooks.cell_values(file.outline(path)).values())
    return "\n".join(file.outline(path)) if suffix == ".zip" else decoded(file.data)


def _mismatches(path: str, wanted: Expectation, before: State, after: State, noise: Noise) -> Iterator[str]:
    is_there = path in after or path == "."
    file = after.get(path)
    if wanted.get("absent"):
        if is_there:
            yield "it is still there"
    elif not is_there and wanted.keys() == {"folder", "settings"}:  # An application writes it at the first change.
        yield from _settings(wanted["settings"], {}, noise.settings.get(path, SettingsFile()))
    elif not is_there:
        yield "it is missing"
    elif isinstance(file, Refused):
        yield f"it cannot be read ({file.reason})"
    elif wanted["folder"] != (file is None):
        yield "it is not a folder" if file else "it is a folder"
    elif file is None:
        prefix = "" if path == "." else f"{path}/"
        inside = (other for other in after if other.startswith(prefix) and not noise.hides(other))
        yield from _names({other[len(prefix) :].split("/")[0] for other in inside} - {OUTSIDE}, wanted)
    else:
        yield from _content(path, file, wanted, before, noise)


def _names(found: set[str], wanted: Expectation) -> Iterator[str]:
    """Check `holds`. Extra hidden files are left to the comparison of states, so a template need not list them."""
    if "holds" in wanted:
        yield from (f"it lacks {name!r}" for name in wanted["holds"] if name not in found)
        yield from (f"it also holds {name!r}" for name in sorted(found - {*wanted["holds"]}) if name[:1] != ".")


def _content(path: str, file: File, wanted: Expectation, before: State, noise: Noise) -> Iterator[str]:
    if "holds" in wanted:
        yield from _names({name.split("/")[0] for name in file.outline(path)}, wanted)
    if "like" in wanted:
        for change in file_changes(wanted["like"], before[wanted["like"]], file):
            is_white_space = change.key == TEXT and tidy(change.before or "") == tidy(change.after or "")
            if change.key not in FORM.values() and not is_white_space:
                yield f"it is not the same as {change}"
    if "queries" in wanted:
        yield from queries.mismatches(file.data, wanted["queries"])
    if wanted.keys() & {"text", "exact_text", "contains", "lacks"}:
        if suffix_of(path) not in (".docx", ".xlsx", ".zip") and is_database(file.data):
            yield "it is a database, which only `query` can check"
        yield from _text(text_of(path, file), wanted)
    for name, key in FORM.items():
        if name in wanted and text_form(file.data)[key] != wanted[name]:
            yield f"it has the {key} {text_form(file.data)[key]}, and not {wanted[name]}"
    if wanted.keys() & {"cells", "sheets"}:
        yield from _cells(file.outline(path), wanted)
    if "paragraphs" in wanted:
        yield from _paragraphs(file.outline(path), wanted["paragraphs"])
    if "settings" in wanted:
        yield from _settings(wanted["settings"], read_settings(file.data), noise.settings.get(path, SettingsFile()))


def _other_text(found: str, wanted: str) -> str:
    return "is {}, and not {}".format(*map(shown, from_first_difference(found, wanted)))


def _text(text: str, wanted: Expectation) -> Iterator[str]:
    if "text" in wanted and tidy(text) != tidy(wanted["text"]):
        yield f"its text {_other_text(tidy(text), tidy(wanted['text']))}"
    if "exact_text" in wanted and text.rstrip("\n") != wanted["exact_text"].rstrip("\n"):
        yield f"its text {_other_text(text, wanted['exact_text'])}"
    yield from (f"it lacks {part!r}" for part in wanted.get("contains", ()) if part not in text)
    yield from (f"it contains {part!r}" for part in wanted.get("lacks", ()) if part in text)


def _cells(parts: Parts, wanted: Expectation) -> Iterator[str]:
    sheets = workbooks.sheet_names(parts)
    if wanted.get("sheets", sheets) != sheets:
        yield f"its sheets are {sheets[:20]}, and not {wanted['sheets']}"
    named = set()
    for sheet, address, asked in wanted.get("cells", ()):
        key = workbooks.key_of(sheet or sheets[0], address)
        named.add(key)
        yield from (f"{key} {reason}" for reason in _cell(parts, key, asked))
    if wanted.get("rows"):
        for key, value in workbooks.cell_values(parts).items():
            if key not in named and workbooks.split_key(key)[0] == sheets[0]:
                yield f"{key} is {shown(value)}, and not empty"


def _cell(parts: Parts, key: str, asked: Expectation) -> Iterator[str]:
    formula = parts.get(f"{key}/formula")
    wanted = asked.get("formula")
    if "value" in asked and not same_value(parts.get(key, ""), asked["value"]):
        yield f"is {shown(parts.get(key))}, and not {shown(asked['value'])}"
    if isinstance(wanted, str) and workbooks.plain_formula(wanted) not in (formula or ""):
        yield f"has the formula {shown(formula)}, which lacks {shown(wanted)}"
    if isinstance(wanted, bool) and wanted != bool(re.search(r"[A-Z]\$?[0-9:]", formula or "")):
        yield "has no formula that refers to a cell" if wanted else f"has the formula {shown(formula)}"
    for emphasis in EMPHASES:
        if emphasis in asked and asked[emphasis] != (parts.get(f"{key}/{emphasis}") == "true"):
            yield f"is not {emphasis}" if asked[emphasis] else f"is {emphasis}"


def _paragraphs(parts: Parts, wanted: list[dict[str, list[str | None]]]) -> Iterator[str]:
    """Check a document. `wanted` lists the accepted values for each aspect of each paragraph."""
    found = documents.paragraphs_of(parts)
    for number, (paragraph, asked) in enumerate(zip(found, wanted), 1):
        for aspect, accepted in asked.items():
            value = paragraph.get(aspect)
            if value is None and (None not in accepted or aspect == "align"):  # Its style may give what is asked.
                value = parts.get(documents.style_key(paragraph.get("style", "normal"), aspect))
            if value not in accepted and aspect == documents.TEXT:
                yield f"paragraph {number} {_other_text(value or '', accepted[0] or '')}"
            elif value not in accepted:
                yield f"{documents.key_of(number, aspect)} is {shown(value)}, and not {shown(accepted[0])}"
    if len(found) != len(wanted):
        yield f"it has {len(found)} paragraphs, and not {len(wanted)}"


def _settings(wanted: dict[str, list[str | None]], found: Parts, known: SettingsFile) -> Iterator[str]:
    """Check a settings file. An accepted value of None stands for an unset key, which equals its default."""

    def resolved(key: str, value: str | None) -> str | None:
        return known.defaults().get(key) if value is None else plain_setting(value)

    for key, accepted in wanted.items():
        value = resolved(key, found.get(key))
        choices = [resolved(key, one) for one in accepted]
        if not any(one is value if one is None or value is None else same_value(value, one) for one in choices):
            yield f"{key} is {'unset' if value is None else shown(value)}, and not {accepted[0] or 'unset'}"
