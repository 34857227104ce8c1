"""One draw of a template: what to set up, what to ask, and how to score it."""

import os
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path, PurePosixPath

from waa_rl.actions.types import Action, Done, Fail
from waa_rl.envs.templates import checks
from waa_rl.envs.templates.documents import File
from waa_rl.envs.templates.expectations import Expectation
from waa_rl.envs.templates.steps import Step, Target
from waa_rl.episode import Fault

FILE_TIME = 1_704_110_400  # noon on 1 January 2024; file managers show it, and equal states must look equal


@dataclass(frozen=True)
class Solution:
    """What a finished task leaves, which proves a check where no expert can act."""

    files: dict[str, File | None]
    remove: tuple[str, ...]


@dataclass(frozen=True)
class Variant:
    app: str
    instruction: str
    params: dict[str, str]
    files: dict[str, File | None] = field(repr=False)
    """By path in the episode's folder, where None is a folder."""
    open: tuple[str, ...]
    check: dict[str, Expectation]
    shows: tuple[Target, ...]
    answers: tuple[str, ...]
    infeasible: bool
    expert: tuple[Step, ...]
    solution: Solution | None
    originals: dict[str, File | None] | None = field(default=None, repr=False)
    """What the check compares with, where that is not `files`."""

    @property
    def reads(self) -> tuple[str, ...]:
        return tuple(self.check)

    @cached_property
    def expectations(self) -> list[tuple[str, Expectation]]:
        def resolved(wanted: Expectation) -> Expectation:
            file = (self.originals or self.files)[wanted["like"]] if "like" in wanted else None
            return wanted | {"digest": checks.digest(wanted["like"], file.data)} if file else wanted

        return [(path, resolved(wanted)) for path, wanted in self.check.items()]

    def write(self, home: Path) -> None:
        for path, file in self.files.items():
            (home / path).parent.mkdir(parents=True, exist_ok=True)
            (home / path).write_bytes(file.data) if file else (home / path).mkdir(exist_ok=True)
        for path in self.files:
            for place in (PurePosixPath(path), *PurePosixPath(path).parents):
                os.utime(home / place, (FILE_TIME, FILE_TIME))

    def _at_start(self, path: str) -> bytes | list[str] | None:
        """What `checks.read` would find after the set-up."""
        if file := self.files.get(path):
            return file.data
        prefix = "" if path == "." else f"{path}/"
        names = {other.removeprefix(prefix).split("/")[0] for other in self.files if other.startswith(prefix)}
        return sorted(names) if names or path in (*self.files, ".") else None

    def solved(self) -> "Variant":
        """With the solution in place from the start."""
        assert self.solution is not None
        gone = tuple(f"{path}/" for path in self.solution.remove)
        folders = {str(folder): None for path in self.files for folder in PurePosixPath(path).parents[:-1]}
        kept = {path: file for path, file in (folders | self.files).items() if not f"{path}/".startswith(gone)}
        files = kept | self.solution.files
        opened = tuple(path for path in self.open if path in (*files, "."))
        return replace(self, files=files, originals=self.files, open=opened, shows=(), answers=())

    def failure_at_start(self) -> str | None:
        return checks.first_failure(self.expectations, self._at_start)

    def accepts(self, final_action: Action | None) -> bool:
        """Whether an episode that ends so can earn the reward."""
        if self.infeasible or isinstance(final_action, Fail):
            return self.infeasible and isinstance(final_action, Fail)
        given = final_action.answer.casefold() if isinstance(final_action, Done) else ""
        return not self.answers or any(checks.same_value(given, answer.casefold()) for answer in self.answers)

    def failure(self, home: Path) -> str | None:
        """Why the files in `home` do not pass the check, or None if they do."""
        try:
            return checks.first_failure(self.expectations, partial(checks.read, str(home)))
        except OSError as error:
            raise Fault("score", f"the episode's files cannot be read: {error}") from error

    def score(self, home: Path, final_action: Action | None, shown: bool = True) -> float:
        """`shown` says whether all of `shows` are on the last screen."""
        return float(shown and self.accepts(final_action) and self.failure(home) is None)
