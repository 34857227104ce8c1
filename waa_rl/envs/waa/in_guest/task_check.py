"""Judges a template's episode, by comparing its folder and the user's other files with their state at the start."""

from __future__ import annotations

import json
from pathlib import Path

from waa_rl.envs.state.files import State, Stored, read_state
from waa_rl.envs.state.noise import Noise, Patterns
from waa_rl.envs.templates.checks import Expectation
from waa_rl.envs.templates.unasked import Check
from waa_rl.envs.waa.in_guest.task_files import OUTSIDE, PRIVATE, START, TASKS, outside

PASSED, FAILED, CONFINED = "passed", "failed: ", "confined"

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


def main(name: str, expected: dict[str, Expectation], allowed: tuple[tuple[str, str], ...]) -> None:
    task, private = Path(TASKS, name).expanduser(), Path(PRIVATE, name).expanduser()
    skip = NOISE.skipper(expected)
    before = read_state(str(private / START), skip) | _outside_at_start(name)
    if task.is_dir():
        failure = Check(expected, allowed).failure(before, read_state(str(task), skip) | _as_state(outside()), NOISE)
    else:
        failure = "the episode's folder is gone"
    print(FAILED + json.dumps(failure) if failure else PASSED, end="")
