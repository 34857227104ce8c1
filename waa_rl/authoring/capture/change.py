"""Turns the change that a recording made into a template's `check` and `allow`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from waa_rl.authoring.capture.aiming import makes_a_choice
from waa_rl.authoring.capture.database_checks import queries_for
from waa_rl.authoring.capture.parameters import Parameters
from waa_rl.authoring.capture.recording import Recording, Refusal
from waa_rl.envs.state import documents, workbooks
from waa_rl.envs.state.compare import PERMISSIONS, Change
from waa_rl.envs.state.databases import is_database
from waa_rl.envs.state.files import CONTENT, TEXT, File, Stored, parents_of, suffix_of, text_form
from waa_rl.envs.state.values import tidy
from waa_rl.envs.templates.checks import EMPHASES, FORM, text_of


@dataclass(frozen=True)
class Effect:
    asked: list[Change]
    incidental: list[Change]
    """What the application noted on the way, such as the time of an edit or the last search."""


def _is_database(recording: Recording, path: str) -> bool:
    file = recording.after.get(path)
    return isinstance(file, Stored) and is_database(file.data)


def is_work(recording: Recording, change: Change) -> bool:
    """Whether the change is to the user's own data, and not to what the application keeps of itself."""
    return not change.path.startswith(".") or _is_database(recording, change.path)


def _today() -> str:
    return datetime.now(UTC).date().isoformat()


def is_time_stamp(recording: Recording, change: Change) -> bool:
    return _today() in (change.after or "") and _is_database(recording, change.path)


def effect_of(recording: Recording, replay: Recording) -> Effect:
    """What a replay does otherwise is no part of the task, provided that the user would not notice it."""
    changes, again = recording.changes(), replay.changes()
    typed = [piece.strip() for text in recording.typed() for piece in re.split(r"[\n\t]", text) if piece.strip()]

    def is_dated(change: Change) -> bool:
        return is_time_stamp(recording, change) and not any(_today() in piece for piece in typed)

    varying = [change for change in (*changes, *again) if change not in changes or change not in again]
    both = {change[:2] for change in changes} & {change[:2] for change in again}
    for change in (change for change in varying if is_work(recording, change)):
        if not (_is_database(recording, change.path) and change[:2] in both and change.after not in typed):
            lack = "lacks" if change in changes else "also makes"
            raise Refusal(f"it does not replay: the replay {lack} this change: {change}")
    steady = [change for change in changes if change in again and not is_dated(change)]
    work = [change for change in steady if is_work(recording, change)]
    asked = work if work and not makes_a_choice(recording.acts) else steady
    if not asked:
        raise Refusal(f"it does not replay: the replay lacks this change: {changes[0]}")
    return Effect(asked, [change for change in dict.fromkeys((*changes, *again)) if change not in asked])


def allowed(recording: Recording, effect: Effect) -> list[Any]:
    keys: dict[str, dict[str, None]] = {}
    for change in effect.incidental:
        table, _, column = change.key.rpartition("/")
        if _is_database(recording, change.path):
            keys.setdefault(change.path, {})[f"{table.partition('/')[0]}/*/{column}"] = None
        elif change.path in recording.noise.settings or change.path in {one.path for one in effect.asked}:
            keys.setdefault(change.path, {})[re.sub(r"\d+$", "*", change.key)] = None
        else:
            keys[change.path] = {}
    plain = {path.replace("$", "$$"): [key.replace("$", "$$") for key in own if key] for path, own in keys.items()}
    return [{path: own} if own else path for path, own in plain.items()]


def check_of(recording: Recording, effect: Effect, params: Parameters, *, exact: bool = False) -> dict[str, Any]:
    """With `exact`, the white space of a text always counts."""
    check: dict[str, Any] = {}
    paths = list(dict.fromkeys(change.path for change in effect.asked))
    gone = {path for path in paths if path not in recording.after}
    for path in paths:
        changes = [change for change in effect.asked if change.path == path]
        if any(change.key == PERMISSIONS for change in changes):
            raise Refusal(f"it changes the permissions of {path}, which no check can ask for")
        if path in gone:
            if gone.isdisjoint(parents_of(path)):
                check[params.asked(path)] = "absent"
        elif file := recording.after[path]:
            check[params.asked(path)] = _expectation(recording, path, file, changes, params, exact=exact)
        else:
            check[f"{params.asked(path)}/"] = "exists"
    return check


def _expectation(
    recording: Recording, path: str, file: File, changes: Sequence[Change], params: Parameters, *, exact: bool
) -> Any:
    old, keys = recording.before.get(path), {change.key: change.after for change in changes if change.key}
    if not isinstance(file, Stored):
        raise Refusal(f"it makes {path}, which is a link or cannot be read")
    if recording.is_settings(path):
        values = {key: "unset" if value is None else params.asked(value) for key, value in keys.items()}
        return {"settings": {key.replace("$", "$$"): value for key, value in values.items()}}
    sources = (other for other, one in recording.before.items() if one and one.data == file.data and other[0] != ".")
    if old is None and file.data and (source := next(sources, None)):
        return {"same_as": params.asked(source)}
    if is_database(file.data):
        queries = queries_for(old.data if old else b"", file.data, keys, params)
        return queries[0] if len(queries) == 1 else queries
    if suffix_of(path) in (".xlsx", ".csv"):
        return _of_workbook(path, file, keys, params)
    if suffix_of(path) == ".docx":
        paragraphs = documents.paragraphs_of(file.outline(path))
        return {"paragraphs": [_of_paragraph(paragraph, params) for paragraph in paragraphs]}
    if CONTENT in keys or suffix_of(path) == ".zip":
        raise Refusal(f"it writes {path}, whose kind no check reads. Add `verify` to its draft")
    text = text_of(path, file)
    is_exact = exact or (TEXT in keys and old is not None and tidy(text) == tidy(text_of(path, old)))
    lines = (text.rstrip("\n") if is_exact else tidy(text)).split("\n")
    wanted: dict[str, Any] = {"exact_text" if is_exact else "text": list(map(params.asked, lines))}
    return wanted | {name: text_form(file.data)[key] for name, key in FORM.items() if old and key in keys}


def _of_workbook(path: str, file: File, keys: dict[str, str | None], params: Parameters) -> dict[str, Any]:
    wanted: dict[str, Any] = {}
    parts = file.outline(path)
    for key, value in keys.items():
        sheet, address, aspect = workbooks.split_key(key)
        if key == workbooks.SHEETS:
            wanted["sheets"] = list(map(params.asked, workbooks.sheet_names(parts)))
        elif workbooks.column_and_row(address) and aspect in ("", "formula", *EMPHASES):
            cell = wanted.setdefault("cells", {}).setdefault(params.asked(workbooks.key_of(sheet, address)), {})
            cell[aspect or "value"] = params.asked(value or ("false" if aspect else ""))
    if not wanted:
        raise Refusal(f"it changes {next(iter(keys))} in {path}, which no check can ask for")
    return wanted


def _of_paragraph(paragraph: dict[str, str], params: Parameters) -> dict[str, str]:
    named = (documents.TEXT, "style", "align", "size", *EMPHASES)
    return {aspect: params.asked(value) for aspect, value in paragraph.items() if aspect in named}
