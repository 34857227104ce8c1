"""Each stage as the settings of an ordinary run, or the reason why it has nothing to do."""

import logging
from dataclasses import replace

from waa_rl.config.parse import as_values, parse_policy
from waa_rl.config.schema import (
    BackendConfig,
    CollectConfig,
    Config,
    CurriculumConfig,
    Mode,
    PolicyConfig,
    SftConfig,
    Sources,
)
from waa_rl.config.teacher import teacher_of
from waa_rl.data.demonstrations import Dataset
from waa_rl.envs import TaskSet
from waa_rl.envs.selection import ids_matching
from waa_rl.errors import UserError
from waa_rl.modes.overnight import budget
from waa_rl.tracking.collection import Counts, counts_in
from waa_rl.tracking.night import EVALUATIONS, STAGES, Night
from waa_rl.tracking.run_directory import read_summary

log = logging.getLogger(__name__)

_TRIES_UNSOLVED = 3  # times `overnight.probe_tries`, as a rare success is what RL needs most
_EPOCHS = 3.0
_INSTANT = 1e-9  # hours, for a stage that has none left and must still end well
_SAVE_TEACHING_EVERY = 20


class Recipe:
    def __init__(self, config: Config, night: Night, tasks: TaskSet | None) -> None:
        """`tasks` is None in a dry run that cannot know them."""
        self.config, self.night, self.tasks = config, night, tasks
        self.teacher = teacher_of(config)
        self.hours = config.overnight.hours or 0.0

    # Which stages run

    def reason_to_skip(self, name: str) -> str:
        """As far as the stages that are over can tell. Empty if it is to run."""
        stage = self.night.stages[name]
        if stage.status != "waiting":
            return stage.note if stage.status == "skipped" else ""
        if name in EVALUATIONS and not self.config.trainer.eval_episodes:
            return "trainer.eval_episodes is 0."
        if name in EVALUATIONS and self.tasks and not self.tasks.held_out:
            return "No task is held out. Name some in env.eval_task_ids."
        match name:
            case "collect":
                return self._why_no_collecting()
            case "teach" if not self.config.taught_files and self.reason_to_skip("collect"):
                return "There are no demonstrations."
            case "teach" if self.night.done("collect") and not read_summary(self.night.folder("collect"))["successes"]:
                return "No episode of the teacher succeeded."
            case "taught" if self.reason_to_skip("teach"):
                return "Nothing is taught."
            case "probe" if self.config.trainer.only_tasks:
                return "trainer.only_tasks names the tasks for RL."
            case "rl" if self.night.done("probe") and not self.rl_tasks():
                return self._why_no_rl()
            case "final" if self.reason_to_skip("rl"):
                return "There is no RL."
            case "export" if self.reason_to_skip("teach") and self.reason_to_skip("rl"):
                return "Nothing is trained."
        return ""

    def _why_no_collecting(self) -> str:
        if self.config.taught_files:
            return "sft.data names the demonstrations."
        if self.teacher is None:
            return "overnight.teacher is null."
        if self.demonstrated():
            return ""
        if self.teacher.kind == "expert" and not (
            self.tasks and any(map(self.config.env.has_expert, self.tasks.train))
        ):
            return "These tasks have no scripted expert. Name another overnight.teacher, or recordings in sft.data."
        return "overnight.no_demonstrations leaves the teacher no task." if self.tasks else ""

    def _why_no_rl(self) -> str:
        if not (unsolved := sum(not counts.successes for counts in self.probed().values())):
            return "The model solved every task each time, so no reward could teach it. Add harder tasks."
        return (
            f"No task's outcomes varied, and {unsolved} had no success, so no reward could teach anything. "
            "Give demonstrations of those, or set curriculum.hints."
        )

    def demonstrated(self) -> list[str]:
        """The tasks that the teacher plays."""
        train, expert = self.tasks.train if self.tasks else [], self.teacher and self.teacher.kind == "expert"
        selectors = self.config.overnight.no_demonstrations if train else []
        barred = ids_matching("overnight.no_demonstrations", selectors, train)
        played = [task for task in train if task.id not in barred and (not expert or self.config.env.has_expert(task))]
        if played:
            ids_matching("collect.once", self.config.collect.once, played)  # a mistake is named before the first stage
        return [task.id for task in played]

    def probed(self) -> dict[str, Counts]:
        return counts_in(self.night.folder("probe"))

    def rl_tasks(self) -> list[str]:
        """Those whose outcomes varied, that the probe had no time to settle, or whose failures RL may yet mend."""
        settings, curriculum = self._probing(), self.config.curriculum
        probed, domains = self.probed(), {task.id: task.domain for task in self.tasks.train} if self.tasks else {}
        earning = {domains.get(task) for task, counts in probed.items() if counts.successes}

        def hopeful(task: str) -> bool:
            retried = curriculum.retry and domains.get(task) in earning
            return bool(retried or curriculum.hints or curriculum.demonstrations)

        return [
            task
            for task, counts in probed.items()
            if counts.varied or not counts.settled(settings) or (not counts.successes and hopeful(task))
        ]

    # How long they may take

    def coming(self, name: str) -> list[str]:
        return [name, *(later for later in STAGES[STAGES.index(name) + 1 :] if not self.reason_to_skip(later))]

    def evaluation_seconds(self) -> float | None:
        """Of the latest one."""
        for name, scores in reversed(self.night.scores().items()):
            each = budget.episode_seconds(self.night.folder(name), len(self.config.env.desktops()))
            return float(each * scores["episodes"])
        return None

    def seconds_for(self, name: str) -> float:
        """Over all its starts, so the same when it resumes."""
        spent = self.night.seconds - self.night.stages[name].seconds
        return budget.share(self.hours, spent, self.evaluation_seconds() or 0, self.coming(name))

    # Their settings

    def settings(self, name: str) -> Config:
        config, night = self.config, self.night
        if name in EVALUATIONS:
            return self.evaluation(name, night.eval_episodes or config.trainer.eval_episodes)
        if name == "export":
            return self._stage(name, "export", self._policy(name))
        hours = max(self.seconds_for(name) / 3600, _INSTANT)
        left = max(hours - night.stages[name].seconds / 3600, _INSTANT)  # a collection's clock starts anew each time
        if name == "teach":
            return self._teaching(hours)
        if name == "rl":
            chosen = config.trainer.only_tasks or (self.rl_tasks() if night.done("probe") else [])
            stage = self._stage(name, "train", self._policy(name))
            trainer = replace(stage.trainer, max_hours=hours, only_tasks=chosen, on_flat="finish")
            return replace(stage, trainer=trainer, backend=config.backend, curriculum=self._curriculum())
        if name == "probe":
            stage = self._stage(name, "collect", self._policy(name))
            return replace(stage, collect=replace(self._probing(), max_hours=left))
        assert self.teacher is not None
        stage, labels = self._stage(name, "collect", self.teacher), self._labelled()
        trainer = replace(stage.trainer, only_tasks=self.demonstrated())
        return replace(stage, trainer=trainer, collect=replace(config.collect, labels=labels, max_hours=left))

    def evaluation(self, name: str, episodes: int) -> Config:
        stage = self._stage(name, "eval", self._policy(name))
        return replace(stage, trainer=replace(stage.trainer, eval_episodes=episodes, eval_repeats=False))

    def _teaching(self, hours: float) -> Config:
        config, collected = self.config, str(self.night.folder("collect"))
        stage = self._stage("teach", "sft", self.student())
        trainer = replace(
            stage.trainer,
            lr=config.overnight.teach_lr,
            lr_half_life=config.overnight.teach_lr_half_life,
            save_every=_SAVE_TEACHING_EVERY,
            max_hours=hours,
        )
        screens = config.grounding.screens or (collected if self._labelled() and not config.taught_files else None)
        sft = replace(config.sft, data=self._taught_from(), epochs=config.sft.epochs or _EPOCHS)
        return replace(stage, trainer=trainer, sft=sft, grounding=replace(config.grounding, screens=screens))

    def _curriculum(self) -> CurriculumConfig:
        """RL rehearses what was taught."""
        config = self.config
        if config.uses_verl or config.curriculum.rehearsal or not self.night.done("teach"):
            return config.curriculum
        try:
            Dataset("What was taught", self._taught_from(), self._teaching(_INSTANT), self.tasks or TaskSet([], []))
        except UserError as error:  # sft.held_out teaches what RL may not rehearse, and RL is still worth its hours
            log.warning("RL rehearses nothing. %s", error)
            return config.curriculum
        return replace(config.curriculum, rehearsal=self._taught_from())

    def _taught_from(self) -> Sources:
        return self.config.sft.data if self.config.taught_files else str(self.night.folder("collect"))

    def _probing(self) -> CollectConfig:
        tries, tasks = self.config.overnight.probe_tries, len(self.tasks.train) if self.tasks else 1
        most = tries if self.config.curriculum.retry else _TRIES_UNSOLVED * tries  # with retry, RL goes on trying
        return CollectConfig(episodes=most * tasks, tries=most, successes=tries, until_varied=True)

    def _labelled(self) -> bool:
        return self.config.env.has_labels and (self.student().points or self.config.sft.grounding > 0)

    def student(self) -> PolicyConfig:
        try:
            return parse_policy(as_values(self.config.policy) | self.config.overnight.student)
        except UserError as error:
            raise UserError(f"overnight.student: {error}") from None

    def _policy(self, name: str) -> PolicyConfig:
        """With the weights that the stages before `name` have made."""
        earlier = [one for one in STAGES[: STAGES.index(name)] if one in ("teach", "rl") and self.night.done(one)]
        policy = self.student() if "teach" in earlier else self.config.policy
        return replace(policy, lora_checkpoint=str(self.night.folder(earlier[-1]))) if earlier else policy

    def _stage(self, name: str, mode: Mode, policy: PolicyConfig) -> Config:
        config, run = self.config, self.config.wandb.name or self.night.path.name
        return replace(
            config,
            mode=mode,
            seed=config.seed * len(STAGES) + STAGES.index(name) if name not in EVALUATIONS else config.seed,
            policy=policy,
            backend=BackendConfig(),
            curriculum=CurriculumConfig(),
            sft=SftConfig(),
            grounding=replace(config.grounding, screens=None),
            trainer=replace(config.trainer, eval_episodes=0, only_tasks=[]),
            wandb=replace(config.wandb, group=config.wandb.group or run, name=f"{run}-{name}"),
        )
