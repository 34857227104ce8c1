"""Tells from an application's idle runs which of its files and keys are noise, and what its unset settings mean."""

import glob
import re
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

from waa_rl.envs.apps import NoiseFacts, SettingsFacts
from waa_rl.envs.linux.sandbox import HOME
from waa_rl.envs.state.compare import file_changes
from waa_rl.envs.state.databases import A_ROW, SCHEMA, is_database
from waa_rl.envs.state.files import CONTENT, File, State, Stored, parents_of
from waa_rl.envs.state.noise import Noise
from waa_rl.envs.state.settings import are_settings, read_settings

SAMPLES = "Documents/qalpha", "Downloads/qother/qbeta"
"""The files that idle runs open, without their endings."""

_RECORDS = ("@ByteArray(", HOME, HOME.replace("/", "%2F"))
"""A value that holds one of these is a window's layout or a recent file, even if idle runs leave it the same."""
_MIN_OWN_DEPTH = 3


class IdleRun(NamedTuple):
    start: State
    meanwhile: set[str]
    """The paths that were there while it ran."""
    end: State

    def written(self, known: Noise) -> Iterator[str]:
        """The paths that the run has made or changed."""
        for path, file in self.end.items():
            if not known.hides(path) and (path not in self.start or not _same(self.start[path], file)):
                yield path


def _same(first: File | None, second: File | None) -> bool:
    if first is None or not isinstance(second, Stored):
        return first is second
    return first.data == second.data


def _is_settings(path: str, file: File | None, known: Noise) -> bool:
    return path in known.settings or (isinstance(file, Stored) and are_settings(path, file.data))


def lasting_files(bare: Sequence[IdleRun], known: Noise) -> State:
    """The databases that first starts make, and the other files and folders that they all make alike."""
    first = bare[0]
    made: State = {}
    for path in first.written(known):
        file = first.end[path]
        if path in first.start or _is_settings(path, file, known) or not all(path in run.end for run in bare):
            continue
        is_alike = (file is None or isinstance(file, Stored)) and all(_same(file, run.end[path]) for run in bare)
        if is_alike or (isinstance(file, Stored) and is_database(file.data)):
            made[path] = file
    return made


def noise_in(bare: Sequence[IdleRun], later: Sequence[IdleRun], made: State, known: Noise) -> NoiseFacts:
    """The `later` runs began with the files that were `made`."""
    runs, facts = [*bare, *later], NoiseFacts()
    for path in sorted({path for run in runs for path in run.written(known)}):
        ends = [run.end.get(path) for run in runs]
        if any(_is_settings(path, file, known) for file in ends):
            facts.settings[path] = _settings(ends)
            continue
        changed = [run for run in (later if path in made else runs) if path in set(run.written(known))]
        keys = {key for run in changed for key in _changed_tables(path, run)}
        if changed and CONTENT not in keys:
            facts.keys[path] = sorted(keys)
        elif changed and not any(path in run.start for run in changed if path.startswith(SAMPLES)):
            facts.paths.append(glob.escape(path) if all(path in run.end for run in runs) else _like(path, runs))
    # A lock or a socket stays behind if the application is ended at a prompt to save.
    passing = {path for run in runs for path in run.meanwhile - {*run.end, *run.start}}
    facts.paths.extend(sorted({_like(path, runs) for path in passing}))
    return facts


def _changed_tables(path: str, run: IdleRun) -> Iterator[str]:
    """Patterns for what the run has changed in a database. `CONTENT` stands for any other file."""
    old, new = run.start.get(path), run.end[path]
    if not (old and isinstance(new, Stored) and is_database(new.data)):
        yield CONTENT
        return
    for change in file_changes(path, old, new):
        table, column = (glob.escape(part) for part in (change.key.partition("/")[0], change.key.rpartition("/")[2]))
        if table == SCHEMA:
            yield glob.escape(change.key)
        else:  # A column such as the time of the last visit must not hide the rest of its table.
            yield table if A_ROW in (change.before, change.after) else f"{table}/*/{column}"


def _like(path: str, runs: Sequence[IdleRun]) -> str:
    """A pattern for a file whose name differs between runs, such as a dated log or a backup of the opened file."""
    stems = (PurePosixPath(name).stem for run in runs for name in run.start if name.startswith(SAMPLES))
    if stem := next((stem for stem in stems if stem in path.rpartition("/")[2]), None):
        first, _, last = path.rpartition("/")[2].partition(stem)
        return "*" + (f"/{glob.escape(first)}*" if first else "") + glob.escape(last)
    folders = parents_of(path)
    if path.startswith(".") and len(folders) >= _MIN_OWN_DEPTH:
        return glob.escape(folders[-1])
    return re.sub(r"[0-9a-f-]{8,}|\d+", "*", glob.escape(path))


def _settings(ends: Sequence[File | None]) -> SettingsFacts:
    found = [read_settings(file.data) if isinstance(file, Stored) else {} for file in ends]
    noise, defaults = set(), {}
    for key in {key for parts in found for key in parts}:
        values = {parts.get(key) for parts in found}
        if len(values) > 1 or any(mark in (value or "") for value in values for mark in _RECORDS):
            noise.add(re.sub(r"\d+", "[0-9]*", glob.escape(key)))  # Lists are kept as numbered keys.
        else:
            defaults[key] = found[0][key]
    return SettingsFacts(sorted(noise), defaults=dict(sorted(defaults.items())))
