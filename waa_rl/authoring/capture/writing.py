"""Writes a template's file, with the files that it starts from."""

import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from waa_rl.authoring.capture.database_checks import as_sql
from waa_rl.authoring.capture.parameters import Parameters
from waa_rl.envs.state.bounded import DAMAGED
from waa_rl.envs.state.databases import is_database
from waa_rl.envs.state.files import File, State, parents_of, suffix_of
from waa_rl.files import write_atomic

_PLAIN = re.compile(r"[\w$.][\w$./+()=* -]*(?<! )")
_MAX_TEXT_BYTES, _MAX_FLOW_LENGTH, _MAX_HIDDEN_LINES = 20_000, 100, 40


def inline_form(path: str, file: File, params: Parameters) -> Any:
    """The file as a template writes it out, or None if only a copy has the same bytes."""
    with suppress(*DAMAGED):
        if is_database(file.data):
            statements = as_sql(file.data, params)
            return statements and {"sql": statements}
        text = file.data.decode()
        lines = text.removesuffix("\n").split("\n")
        is_plain = all(line.replace("\t", "").isprintable() for line in lines) and len(text) <= _MAX_TEXT_BYTES
        is_long_profile = path.startswith(".") and len(lines) > _MAX_HIDDEN_LINES
        if is_plain and suffix_of(path) != ".csv" and not is_long_profile:
            if text.endswith("\n"):
                return list(map(params.stored, lines))
            return params.stored(text) if len(lines) == 1 else None
    return None


def write_template(path: Path, fields: Mapping[str, Any], files: State, params: Parameters) -> None:
    """`files` take the place of the field of that name. Copies go into a folder beside the template."""
    path.parent.mkdir(parents=True, exist_ok=True)
    folders, written = {folder for name in files for folder in parents_of(name)}, dict[str, Any]()
    for name, file in files.items():
        if file is None:
            written |= {} if name in folders else {f"{params.stored(name)}/": ""}
        elif (inline := inline_form(name, file, params)) is not None:
            written[params.stored(name)] = inline
        else:
            # Every YAML file in a folder of templates is read as one.
            copy = Path(f"{path.stem}-files", re.sub(r"\.(ya?ml)$", r"_\1", name, flags=re.IGNORECASE))
            (path.parent / copy).parent.mkdir(parents=True, exist_ok=True)
            write_atomic(path.parent / copy, file.data)
            written[params.stored(name)] = {"copy": str(copy).replace("$", "$$")}
    given = {key: value for key, value in {**fields, "files": written}.items() if value}
    write_atomic(path, "".join(f"{line}\n" for line in _lines(given, is_top=True)))


def move_template(path: Path, folder: Path) -> Path:
    """Move a written template, with the files that it copies."""
    folder.mkdir(exist_ok=True)
    copies = path.with_name(f"{path.stem}-files")
    if copies.exists():
        shutil.rmtree(folder / copies.name, ignore_errors=True)  # A run that was killed may have moved only these.
        copies.rename(folder / copies.name)
    return path.replace(folder / path.name)


def _text(text: str) -> str:
    """PyYAML would write escapes that a template refuses, as they could be parts of Windows paths."""
    if text.endswith(("\n", "\t")):
        escaped = text[:-1].replace("\\", "\\\\").replace('"', '\\"')
        return f'"{escaped}' + ("\\n" if text[-1] == "\n" else "\\t") + '"'
    if "'" in text and not {'"', "\\"} & {*text}:
        return f'"{text}"'
    return text if _PLAIN.fullmatch(text) else "'" + text.replace("'", "''") + "'"


def _flow(value: Any) -> str:
    if isinstance(value, str):
        return _text(value)
    if isinstance(value, list):
        return f"[{', '.join(map(_flow, value))}]"
    return "{" + ", ".join(f"{_text(key)}: {_flow(item)}" for key, item in value.items()) + "}"


def _lines(value: Mapping[str, Any] | list[Any], *, is_top: bool = False) -> Iterator[str]:
    def fits(item: Any) -> bool:
        is_words = isinstance(item, list) and all(isinstance(word, str) and word.isalpha() for word in item)
        return isinstance(item, str) or is_words or (not is_top and len(_flow(item)) <= _MAX_FLOW_LENGTH)

    if isinstance(value, list):
        for item in value:
            lines = _lines(item) if isinstance(item, dict) or not fits(item) else [_flow(item)]
            yield from (("  " if number else "- ") + line for number, line in enumerate(lines))
        return
    for key, item in value.items():
        name = key if re.fullmatch(r"\w+(, \w+)+", key) else _text(key)
        if fits(item):
            yield f"{name}: {_flow(item)}"
        else:
            yield f"{name}:"
            yield from (f"  {line}" for line in _lines(item))
