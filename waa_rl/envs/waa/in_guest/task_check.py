"""Judges a template's episode, by comparing its folder and the user's other files with their state at the start."""

from __future__ import annotations

import json
import sys
from dataclasses import replace
from pathlib import Path

from waa_rl.envs.state.files import State, Stored, read_state
from waa_rl.envs.state.noise import Noise, Patterns, SettingsFile
from waa_rl.envs.templates.checks import APPDATA, REGISTRY, Expectation, first_unmet
from waa_rl.envs.templates.unasked import Check
from waa_rl.envs.waa.in_guest.task_app import Application, as_state, settings_in
from waa_rl.envs.waa.in_guest.task_files import OUTSIDE, PRIVATE, START, TASKS, outside

PASSED, FAILED, CONFINED = "passed", "failed: ", "confined"

Described = tuple[list[str], list[str], list[str]]
"""An application's command, registry keys and AppData folders."""

NOISE = Noise(
    Patterns(
        [
            "~/.*",
            "~/[Nn][Tt][Uu][Ss][Ee][Rr].*",  # The registry.
            "~/Desktop/Microsoft Edge.lnk",  # Each update of Edge puts it back.
            "~/Documents/Custom Office Templates",
        ]
    )
)


def _as_state(listing: dict[str, str | None]) -> State:
    """Turn a listing into a state. The first byte is not valid text, so a change is reported for the whole file."""
    return {path: None if stamp is None else Stored(b"\xff" + stamp.encode()) for path, stamp in listing.items()}


def _outside_at_start(name: str) -> State:
    return _as_state(json.loads(Path(PRIVATE, name, OUTSIDE).expanduser().read_text()))


def tell_if_confined(name: str) -> None:
    """Print `CONFINED` if the episode has changed none of the user's files outside its own folder."""
    if not Check({}, ()).failure(_outside_at_start(name), _as_state(outside()), NOISE):
        print(CONFINED, end="")


def _start(name: str, expected: dict[str, Expectation], applications: list[Application]) -> State:
    own = read_state(str(Path(PRIVATE, name, START).expanduser()), NOISE.skipper(expected))
    return own | _outside_at_start(name) | as_state([one.at_start() for one in applications])


def put_back(name: str, expected: dict[str, Expectation], described: list[Described]) -> None:
    """Give the applications their starting state. Only the guest knows whether that already meets the check."""
    applications = [Application(*one) for one in described]
    for application in applications:
        application.put_back()
    start = _start(name, expected, applications)
    names_their_state = any(path.startswith((REGISTRY, APPDATA)) for path in expected)
    if names_their_state and not first_unmet(expected, start, start, NOISE):
        sys.exit("the check holds before anything is done, so the task would pay for nothing")


def main(
    name: str, expected: dict[str, Expectation], allowed: tuple[tuple[str, str], ...], described: list[Described]
) -> None:
    task, applications = Path(TASKS, name).expanduser(), [Application(*one) for one in described]
    for application in applications:
        application.close()
        allowed += tuple(application.noise())
    if task.is_dir():
        before = _start(name, expected, applications)
        after = read_state(str(task), NOISE.skipper(expected)) | _as_state(outside())
        after |= as_state([one.now() for one in applications])
        settings = [path for path in settings_in(before, after) if path.startswith((REGISTRY, APPDATA))]
        noise = replace(NOISE, settings=dict.fromkeys(settings, SettingsFile()))
        failure = Check(expected, allowed).failure(before, after, noise)
    else:
        failure = "the episode's folder is gone"
    print(FAILED + json.dumps(failure) if failure else PASSED, end="")
