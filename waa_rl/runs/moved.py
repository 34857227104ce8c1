"""Updating the paths in a run's stored settings after the run has moved.

A night's stages name each other by absolute paths, which change when the night is moved or copied. A remote job knows
its inputs by the paths of their copies, which differ from those on the user's machine.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

from waa_rl.files import check_format, read_json, write_json

_INPUTS = "launch/inputs.json"
_FORMAT = 1
_STAGE = re.compile(r"/(?:.*/)?(\d-(?:collect|teach|rl|round-\d\d-[a-z]+))")
_PATH_KEYS = {
    "policy": ("model", "lora_checkpoint"),
    "env": ("task_dir", "templates", "apps"),
    "sft": ("data", "task_dir"),
    "curriculum": ("demonstrations", "hints", "rehearsal"),
    "grounding": ("screens",),
    "backend": ("vagen_root",),
    "overnight": ("teacher_settings",),
}


@dataclass(frozen=True)
class Copied:
    """One input of a remote job."""

    key: str
    source: str
    """The key's value on the user's machine."""
    place: str
    """The folder of its copy, in the job's folder."""
    here: str
    """The key's value on this machine."""


def note_inputs(run: Path, inputs: list[Copied]) -> None:
    """Add to this machine's list of inputs. Each machine keeps its own, as `launch/` is never copied."""
    by_folder = {one.place: asdict(one) for one in (*_noted_inputs(run), *inputs)}
    (run / _INPUTS).parent.mkdir(parents=True, exist_ok=True)
    write_json(run / _INPUTS, {"format": _FORMAT, "inputs": list(by_folder.values())})


def _noted_inputs(run: Path) -> list[Copied]:
    if not (run / _INPUTS).is_file():
        return []
    stored = read_json(run / _INPUTS)
    check_format(stored.get("format"), _FORMAT, run / _INPUTS)
    return [Copied(**one) for one in stored["inputs"]]


def relocated(values: Mapping[str, Any], run: Path, night: Mapping[str, Any] | None) -> dict[str, Any]:
    """Update the paths in `run`'s stored `values`, nested or dotted. `night` has its night's settings, if any."""
    inputs = _noted_inputs(run if night is None else run.parent)
    named_by_user = set(_paths_in(night or {}))

    def here(key: str, path: str) -> str:
        # Two keys may name one folder, and a night's stage may hold it under a third.
        for one in sorted(inputs, key=lambda one: one.key != key):
            if path == one.source or Path(path).is_relative_to(one.place):
                return one.here
        stage = _STAGE.fullmatch(path)
        # The user may have named a stage of another night, which has not moved along.
        if stage and night is not None and path not in named_by_user:
            return str(run.parent / stage[1])
        return path

    changed = dict(values)
    for group, keys in _PATH_KEYS.items():
        for name in keys:
            key = f"{group}.{name}"
            if key in changed:
                changed[key] = _mapped(changed[key], partial(here, key))
            elif isinstance(changed.get(group), dict) and name in changed[group]:
                changed[group] = changed[group] | {name: _mapped(changed[group][name], partial(here, key))}
    return changed


def _mapped(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, list):
        return [_mapped(one, change) for one in value]
    if isinstance(value, dict):
        return {key: _mapped(one, change) if key in _PATH_KEYS["policy"] else one for key, one in value.items()}
    return change(value) if isinstance(value, str) else value


def _paths_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for one in value.values() if isinstance(value, dict) else value:
            yield from _paths_in(one)
