"""One draw of a template: what to set up, what to ask, and how to score it."""

import hashlib
import os
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from waa_rl.actions.types import Action, Done, Fail
from waa_rl.envs.state.compare import Change, shown
from waa_rl.envs.state.files import State, read_state, with_folders
from waa_rl.envs.state.noise import Noise
from waa_rl.envs.state.values import same_value
from waa_rl.envs.templates.checks import first_unmet
from waa_rl.envs.templates.hooks import Hook
from waa_rl.envs.templates.steps import Step, Target
from waa_rl.envs.templates.unasked import Check
from waa_rl.episode import Fault

FILE_TIME = 1_704_110_400  # noon on 1 January 2024; file managers show it, and equal states must look equal


@dataclass(frozen=True)
class Platform:
    """What an env offers to its templates."""

    apps: tuple[str, ...]
    home: str
    windows: bool = False
    files: State = field(default_factory=dict, repr=False)
    """What the episode's folder holds before a template adds its own files."""
    noise: Noise = field(default_factory=Noise, repr=False)
    marks: Mapping[str, tuple[str, ...]] = field(default_factory=dict, repr=False)
    """By application, what a fingerprint is to hold of it."""
    needs_open: tuple[str, ...] = ()
    """The applications that cannot start unless a template opens something."""
    for_apps: Callable[[tuple[str, ...], frozenset[str]], "Platform"] | None = field(default=None, repr=False)
    """Makes the platform of a template, from its applications and the endings of the files that it opens."""

    def narrowed(self, apps: tuple[str, ...], endings: Collection[str]) -> "Platform":
        return self.for_apps(apps, frozenset(endings)) if self.for_apps else self

    @cached_property
    def given_paths(self) -> tuple[str, ...]:
        """The paths in `files` that a user would see."""
        return tuple(path for path, file in self.files.items() if file and not path.startswith("."))


@dataclass(frozen=True)
class Solution:
    """What a finished task leaves, which proves a check where no expert can act."""

    files: State
    remove: tuple[str, ...]

    def applied_to(self, state: State) -> State:
        gone = tuple(f"{path}/" for path in self.remove)
        kept = {path: file for path, file in with_folders(state).items() if not f"{path}/".startswith(gone)}
        return with_folders(kept | self.files)


@dataclass(frozen=True)
class Variant:
    platform: Platform = field(repr=False)
    apps: tuple[str, ...]
    """All are started, and the first is in front."""
    instruction: str
    request: tuple[str, ...]
    """Identifies the request: the first phrasing as written, and the values that this variant's phrasing names."""
    params: dict[str, str]
    files: State = field(repr=False)
    open: tuple[str, ...]
    check: Check
    shows: tuple[tuple[Target, ...], ...]
    """One target from each group must be on the last screen."""
    answers: tuple[str, ...]
    infeasible: bool
    expert: tuple[Step, ...]
    solution: Solution | None
    rivals: tuple[Target, ...] = ()
    """The windows and tabs that the same task would open for the siblings of what it asks for."""
    originals: State | None = field(default=None, repr=False)
    """The files that the check compares with, if they are not `files`."""
    setup: Hook | None = None
    verify: Hook | None = None

    @property
    def app(self) -> str:
        return self.apps[0]

    @cached_property
    def identity(self) -> str:
        """A hash that is equal for variants with the same request and the same set-up."""
        facts = self.app, self.request, sorted(self.files.items(), key=lambda item: item[0]), self.open
        return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]

    @cached_property
    def start(self) -> State:
        """The state that an episode's last one is compared with."""
        return self.platform.files | with_folders(self.files if self.originals is None else self.originals)

    def write(self, home: Path) -> None:
        write_files(home, self.files)

    def solved(self) -> "Variant":
        """The same variant, with the solution applied from the start."""
        assert self.solution is not None
        files = self.solution.applied_to(self.files)
        opened = tuple(path for path in self.open if path in (*files, ".", *self.platform.given_paths) or self.setup)
        return replace(self, files=files, originals=self.files, open=opened, shows=(), rivals=(), answers=())

    def after_setup(self, state: State) -> "Variant":
        """The same variant, once its `setup` has turned its start into `state`. That state is then the whole start."""
        prepared = replace(self, platform=replace(self.platform, files={}), files=state, originals=None)
        return prepared if self.originals is None else prepared.solved()

    def is_done_at_start(self) -> bool:
        asks_for_more = self.infeasible or self.shows or self.answers or self.setup or self.verify
        return not (asks_for_more or first_unmet(self.check.expected, self.start, self.start, self.platform.noise))

    def read(self, home: Path) -> State:
        try:
            return read_state(str(home), self.platform.noise.skipper(self.check.expected))
        except OSError as error:
            raise Fault("score", f"the episode's files cannot be read: {error}") from error

    def changes(self, state: State) -> list[Change]:
        return self.check.changes(self.start, state, self.platform.noise)

    def failure(self, state: State) -> str | None:
        """Why an episode that leaves `state` earns 0, or None if the asked change is there and no other."""
        return self.check.failure(self.start, state, self.platform.noise)

    def wrong_ending(self, final_action: Action | None) -> str | None:
        """Why an episode with this last action earns 0, or None if it can earn the reward."""
        if self.infeasible != isinstance(final_action, Fail):
            return "the task cannot be done, and it did not end with FAIL" if self.infeasible else "it ended with FAIL"
        given = final_action.answer if isinstance(final_action, Done) else ""
        if self.infeasible or not self.answers or any(same_value(given.casefold(), a.casefold()) for a in self.answers):
            return None
        return f"its answer is {shown(given or None)}, and not {shown(self.answers[0])}"

    def score(self, home: Path, final_action: Action | None) -> float:
        """The reward, as far as the files and the ending decide it. Only a desktop can judge `shows`."""
        return float(not (self.wrong_ending(final_action) or self.failure(self.read(home))))


@dataclass(frozen=True)
class Result:
    """What a rewarded episode left. The audit compares these to see whether two attempts did the same."""

    state: State
    screen: frozenset[tuple[str, str, str]] = frozenset()
    """The role, name and text of the widgets, if the template looks at them."""
    variant: Variant | None = None
    """The variant as it was played, which its `setup` may have changed."""


def write_files(home: Path, files: State) -> None:
    for path, file in files.items():
        (home / path).parent.mkdir(parents=True, exist_ok=True)
        if file:
            (home / path).write_bytes(file.data)
        else:
            (home / path).mkdir(exist_ok=True)
    for path in {".", *with_folders(files)}:
        os.utime(home / path, (FILE_TIME, FILE_TIME))
