"""What the stages of one night share: its settings, its record, its tasks, and the hours and episodes that are left."""

import math
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import get_args

from waa_rl.config.parse import as_values, parse_policy
from waa_rl.config.schema import BackendConfig, Config, CurriculumConfig, PolicyConfig, SftConfig
from waa_rl.data.grounding import screens
from waa_rl.envs import TaskSet
from waa_rl.errors import UserError
from waa_rl.modes.overnight import budget
from waa_rl.preflight import speeds
from waa_rl.preflight.auto_run import student_settings
from waa_rl.preflight.speeds import Cost, Speeds
from waa_rl.runs.collection import counts_in
from waa_rl.runs.night import EVALUATIONS, SECOND, STAGES, Night
from waa_rl.runs.run_directory import COLLECTION, read_metrics, read_summary

NO_TIME = 1e-9
"""The hours of a run that has none left, and must still end well."""

_EPOCHS = 3.0


class Recipe:
    def __init__(
        self,
        config: Config,
        teacher: PolicyConfig | None,
        night: Night,
        tasks: TaskSet | None,
        further_evaluations: int = 0,
    ) -> None:
        """`tasks` is None in a dry run that cannot know them. Time is kept for the evaluations after the stages."""
        self.config, self.teacher, self.night, self.tasks = config, teacher, night, tasks
        self._further_evaluations = further_evaluations
        self.whole = Cost(3600 * (config.overnight.hours or 0), config.overnight.episodes or math.inf)
        self.epochs = config.sft.epochs or _EPOCHS
        self.side_by_side = speeds.plays_while_training(config)

    # The settings of its runs

    def student(self) -> PolicyConfig:
        try:
            return parse_policy(as_values(self.config.policy) | dict(student_settings(self.config)))
        except UserError as error:
            raise UserError(f"overnight.student: {error}") from None

    def policy_after(self, training: Path | None) -> PolicyConfig:
        """The policy with the weights of one of the night's runs, or else as the night began."""
        if training is None:
            return self.config.policy
        policy = self.config.policy if self.night.stages["teach"].status == "skipped" else self.student()
        return replace(policy, lora_checkpoint=str(training))

    def settings(self, folder: Path, mode: str, policy: PolicyConfig) -> Config:
        """The settings for the run in `folder`, without those that belong to one stage alone."""
        config, group = self.config, self.config.wandb.name or self.night.path.name
        stage, _, name = folder.name.partition("-")
        seed = config.seed * len(STAGES) + int(stage) - 1  # Each run draws other variants.
        if name.startswith("round-"):
            seed = seed * 100 + int(name.split("-")[1])
        return replace(
            config,
            mode=mode,
            seed=config.seed if mode == "eval" else seed,
            policy=policy,
            backend=BackendConfig(),
            curriculum=CurriculumConfig(),
            sft=SftConfig(validation=0.0, rephrase=config.sft.rephrase),
            grounding=replace(config.grounding, screens=None, evaluate=False),
            record=replace(config.record, waa_results=False),
            trainer=replace(config.trainer, eval_episodes=0, only_tasks=[]),
            wandb=replace(config.wandb, group=config.wandb.group or group, name=f"{group}-{name}"),
        )

    # Its speeds

    @cached_property
    def _expected_speeds(self) -> Speeds:
        return speeds.of(self.config, self.student())

    def speeds(self) -> Speeds:
        """What the night has measured so far takes the place of what was expected."""
        found, runs = self._expected_speeds, self.night.runs()
        by_student = [run for name, run in runs.items() if name in EVALUATIONS or name.endswith("-play")]
        desktops = len(self.config.env.desktops())
        if by_student and (seconds := budget.episode_seconds(by_student[-1], desktops)):
            basis = "the speeds that this night has measured"
            found = replace(found, episode=seconds, sampling=min(found.sampling, seconds), basis=basis)
        teachings = [run for name, run in runs.items() if name.endswith("teach")]
        if teachings and (seconds := budget.turn_seconds(teachings[-1])):
            found = replace(found, training=seconds)
        counts = [one for run in runs.values() if (run / COLLECTION).exists() for one in counts_in(run).values()]
        if successes := sum(one.successes for one in counts):
            found = replace(found, turns=sum(one.turns for one in counts) / successes)
        return found

    # Its evaluations

    @property
    def evaluates(self) -> bool:
        return bool(self.config.trainer.eval_episodes and (self.tasks is None or self.tasks.held_out))

    def _evaluations(self) -> list[str]:
        return [name for name in EVALUATIONS if name != "taught" or self.config.overnight.eval_taught]

    def _shares(self) -> tuple[float, float]:
        has_second_tasks = bool(self.config.overnight.second_eval_task_ids)
        return budget.evaluation_shares(len(self._evaluations()), has_second_tasks=has_second_tasks)

    def _episodes_in_all(self, *, in_time: bool) -> float:
        """How many the night could play if it did nothing else."""
        if self.config.env.instant or not in_time:
            return self.whole.episodes
        return min(self.whole.episodes, self.whole.seconds / self.speeds().episode)

    def evaluation_episodes(self, *, in_time: bool = True) -> int:
        """The episodes of each evaluation. Without `in_time`, the most that there can be at any speed."""
        if self.night.eval_episodes is not None:
            return self.night.eval_episodes
        tasks = len(self.tasks.held_out) if self.tasks else 1
        room = self._shares()[0] * self._episodes_in_all(in_time=in_time)
        return budget.evenly(room, tasks or 1, self.config.trainer.eval_episodes)

    def second_episodes(self) -> int:
        """The episodes of each evaluation on the second set of tasks."""
        first, second = self._shares()
        return max(1, int(self.evaluation_episodes() * second / first)) if second else 0

    def _evaluating(self) -> Cost:
        """The episodes of all the evaluations, and the seconds of those that are still to come."""
        if not self.evaluates:
            return Cost()
        stages = self.night.stages
        names = [name for name in self._evaluations() if stages[name].status != "skipped"]
        second = 2 * self.second_episodes()
        coming = sum(self.evaluation_episodes() for name in names if not stages[name].over)
        coming += self._further_evaluations * self.evaluation_episodes()
        coming += 0 if self.night.done(SECOND) else second
        if self.night.eval_episodes is None:  # The speed that will decide it is not known yet.
            first, share = self._shares()
            second = 2 * math.ceil(self.evaluation_episodes(in_time=False) * share / first)
        episodes = len(names) * self.evaluation_episodes(in_time=False) + second - self.night.reused
        return Cost(budget.MARGIN * coming * self.speeds().episode, episodes)

    # What is left

    def played(self) -> dict[str, int]:
        """The episodes that each of its runs has played, by name."""
        found = {name: _played(run) for name, run in self.night.runs().items()}
        if "start" in found:
            found["start"] = max(0, found["start"] - self.night.reused)
        return found

    def room(self, without: str = "") -> Cost:
        """What is left for collecting and training, if the stage `without` had not begun."""
        seconds = sum(stage.seconds for name, stage in self.night.stages.items() if name != without)
        ignored = *EVALUATIONS, "second-start", "second-final", without
        episodes = sum(count for name, count in self.played().items() if name not in ignored)
        return self.whole - self._evaluating() - Cost(seconds + budget.EXPORTING * self.whole.seconds, episodes)


def _played(run: Path) -> int:
    """Besides its own, a run may play episodes for hints, or to label screens."""
    hinted = sum(row.get("train/hinted") or 0 for row in read_metrics(run))
    labelled = 0
    if not (run / COLLECTION).exists():  # A collection labels the episodes that it counts anyway.
        labelled = sum(len(screens.episode_paths(run / screens.FOLDER, side)) for side in get_args(screens.Side))
    return int(read_summary(run).get("episodes", 0) + hinted + labelled)
