"""What a mode tells the code that resolves, checks, plans and starts it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from waa_rl.config.schema import Config
from waa_rl.envs import TaskSet
from waa_rl.runs.run import Run
from waa_rl.runs.run_directory import read_summary
from waa_rl.runs.stored_settings import changed_settings
from waa_rl.runs.workload import Workload


class Choice(NamedTuple):
    """What a setting that was `auto` has become, and why."""

    value: Any
    reason: str


@dataclass(frozen=True)
class Job:
    """An effective config, with the mode and the folder in which it runs."""

    mode: "Mode"
    config: Config
    folder: Path
    workload: Workload
    choices: Mapping[str, Choice] = field(default_factory=dict)
    given: list[str] | None = None
    """The keys that the user set, which replace those of a stored run. None stands for all."""

    def is_finished(self) -> bool:
        """Whether its folder holds all that it asks for, so that a sweep skips it."""
        summary = read_summary(self.folder)
        if self.config.dry_run or summary.get("status") != "finished" or changed_settings(self.folder, self.config):
            return False
        return self.mode.is_finished(self, summary)


class Mode(ABC):
    reads: ClassVar[tuple[str, ...]] = ()
    """The groups and keys that have an effect, besides `mode` and `dry_run`."""
    ignores: ClassVar[tuple[str, ...]] = ()
    """The keys that have none, although their group is in `reads`."""
    needs_rewards: ClassVar[bool] = True
    """If it uses `env`, that must be able to score."""
    reads_model: ClassVar[bool] = False
    """It needs the policy's prompt settings, even though no policy plays."""

    @abstractmethod
    def start(self, job: Job) -> float | None:
        """Returns held-out success where the mode measures it, for Hydra's sweepers."""

    def workload(self, config: Config) -> Workload:
        return Workload()

    def check(self, config: Config) -> None:
        """Raise UserError for settings that cannot work in this mode. Load and contact nothing."""
        return

    def describe(self, run: Run) -> dict[str, str]:
        """Its own lines of the plan, by their labels. An empty text removes one of the usual lines."""
        return {}

    def cautions(self, run: Run, tasks: TaskSet | None) -> list[str]:
        """Its own warnings under the plan. `tasks` is None if only a scorer knows them."""
        return []

    def resumes(self, folder: Path) -> bool:
        """Whether `folder` holds a run that this mode goes on with, and whose settings it therefore keeps."""
        return False

    def is_finished(self, job: Job, summary: Mapping[str, Any]) -> bool:
        """Whether a run that ended with this summary has done all that the job asks for."""
        return False

    def job(self, config: Config, folder: Path) -> Job:
        """For a config that is effective already, such as that of a night's stage."""
        return Job(self, config, folder, self.workload(config))

    def uses(self, key: str) -> bool:
        names = {key, key.partition(".")[0]}
        return bool(names & {"mode", "dry_run", *self.reads}) and not names & set(self.ignores)
