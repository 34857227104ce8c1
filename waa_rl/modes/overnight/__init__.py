"""`mode=overnight`: the other modes one after another, each in a folder of its own, within the user's hours."""

import asyncio
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

from waa_rl.config.schema import Config, PolicyConfig
from waa_rl.console import say
from waa_rl.envs import TaskSet
from waa_rl.envs.pool import Pool
from waa_rl.errors import UserError
from waa_rl.files import append_lines
from waa_rl.modes.overnight import plan, words
from waa_rl.modes.overnight.recipe import Recipe
from waa_rl.modes.overnight.stage import Stage
from waa_rl.modes.overnight.stages import stages_of
from waa_rl.modes.overnight.tasks import keep_to_its_tasks
from waa_rl.modes.shared.agents import require_trainable
from waa_rl.modes.shared.running import PLAYING, RunMode, require_training_tasks
from waa_rl.modes.shared.teachers import named_teacher
from waa_rl.preflight.checks import check_backend, check_sources
from waa_rl.preflight.demonstrations import preview, read_curriculum, read_taught
from waa_rl.preflight.evidence import no_gain_can_show
from waa_rl.preflight.mode import Job
from waa_rl.preflight.plan import announce
from waa_rl.preflight.speeds import Cost
from waa_rl.report.writing import reported
from waa_rl.runs.night import Night
from waa_rl.runs.run import Run
from waa_rl.runs.run_directory import NIGHT
from waa_rl.runs.workload import REINFORCEMENT, Workload


class Overnight(RunMode):
    reads: ClassVar[tuple[str, ...]] = (
        *PLAYING,
        "overnight",
        "collect",
        "sft",
        "grounding",
        "algo",
        "trainer",
        "curriculum",
        "backend",
        "export",
    )
    ignores = "grounding.evaluate", "record.waa_results", "trainer.eval_repeats", "collect.labels"
    trains_on_verl = True
    further_evaluations: ClassVar[int] = 0
    """`after_stages` may play as many episodes as this many of the night's evaluations."""

    def workload(self, config: Config) -> Workload:
        return replace(REINFORCEMENT, demonstrations=config.sft.files, labelled_screens=True, teacher=_teacher(config))

    def check(self, config: Config) -> None:
        if config.overnight.hours is None:
            raise UserError("mode=overnight needs overnight.hours. Set it, or use experiments=overnight.")
        for key, value, instead in (
            ("trainer.max_hours", config.trainer.max_hours, "Set overnight.hours"),
            ("trainer.stop_at_success", config.trainer.stop_at_success, "Leave it out"),
            ("collect.max_hours", config.collect.max_hours, "Set overnight.hours"),
            ("sft.episodes", config.sft.episodes, "Set collect.episodes"),
            ("sft.full", config.sft.full, "RL trains an adapter, so leave it out"),
        ):
            if value:
                raise UserError(f"{key}={str(value).lower()} does not apply to mode=overnight. {instead}.")
        if config.sft.files:
            check_sources("sft.data", config.sft.data, config)

    def check_agent(self, config: Config) -> None:
        require_trainable(config)
        super().check_agent(config)

    def check_machine(self, job: Job) -> None:
        """Its RL asks the most, and plays no evaluation."""
        check_backend(replace(job.config, trainer=replace(job.config.trainer, eval_episodes=0)), job.folder, "adapter")

    def cautions(self, run: Run, tasks: TaskSet | None) -> list[str]:
        return no_gain_can_show(run, tasks)

    def resumes(self, folder: Path) -> bool:
        return (folder / NIGHT).exists()

    def is_finished(self, job: Job, summary: Mapping[str, Any]) -> bool:
        return True

    def read_ahead(self, job: Job, run: Run) -> None:
        tasks = job.config.env.local_tasks()
        read_curriculum(job.config, tasks)
        read_taught(run, tasks or TaskSet([], []))
        _checked_stages(self._recipe(job, Night.read(run.path), tasks))

    def show_plan(self, job: Job, run: Run) -> None:
        tasks = job.config.env.local_tasks()
        read_curriculum(job.config, tasks)
        dataset, _ = read_taught(run, tasks or TaskSet([], [])) or (None, None)
        stages = _checked_stages(self._recipe(job, Night.read(run.path), tasks))
        _announce(job, run, stages, dataset.held_out if dataset else ())
        if dataset:
            preview(run, dataset)

    def forecast(self, job: Job, run: Run) -> Cost:
        recipe = self._recipe(job, Night.read(run.path), job.config.env.local_tasks())
        return sum((row.cost for row in plan.rows(stages_of(recipe))), Cost())

    def _recipe(self, job: Job, night: Night, tasks: TaskSet | None) -> Recipe:
        return Recipe(job.config, job.workload.teacher, night, tasks, self.further_evaluations)

    def after_stages(self, job: Job, run: Run, night: Night) -> None:
        """For a mode that measures more before the report is written."""
        return

    def execute(self, job: Job, run: Run) -> float | None:
        night = Night.read(run.path)
        with reported(job.config, run.path), run.recording_outcome():
            if not night.is_over:
                tasks = _ready_tasks(job, run, night)
                _run_stages(job, run, _checked_stages(self._recipe(job, night, tasks)))
            self.after_stages(job, run, night)
            words.summarise(run, Recipe(job.config, None, night, None), stage=None)
            words.say_outcome(night)
        after: float | None = run.summary["eval_after"]
        return after


def _teacher(config: Config) -> PolicyConfig | None:
    """The policy that `overnight.teacher` names. None unless the night collects demonstrations itself."""
    name = config.overnight.teacher
    if name is None or config.sft.files:
        return None
    return named_teacher("overnight", name, config.overnight.teacher_settings, config)


def _checked_stages(recipe: Recipe) -> list[Stage]:
    """Whatever the settings can tell of a late stage is found before the first begins."""
    night = recipe.night
    if recipe.tasks and not night.is_over:
        keep_to_its_tasks(night, recipe.config.env, recipe.tasks)
    stages = stages_of(recipe)
    for stage in stages:
        if not (stage.reason_to_skip() or night.done(stage.name)):
            stage.check()
    return stages


def _announce(job: Job, run: Run, stages: list[Stage], taught_held_out: Iterable[str] = ()) -> None:
    recipe = stages[0].recipe
    if recipe.evaluates:
        run.set_evaluation(recipe.evaluation_episodes())
    announce(job, run, recipe.tasks, taught_held_out)
    text = plan.in_words(stages)
    append_lines(run.path / "plan.txt", f"\n{text}\n")
    say(text)


async def _tasks(config: Config) -> TaskSet:
    async with Pool(config.env) as pool:
        await pool.check()
        return await config.env.tasks()


def _ready_tasks(job: Job, run: Run, night: Night) -> TaskSet:
    tasks = asyncio.run(_tasks(job.config))
    require_training_tasks(tasks)
    if not night.done("teach"):
        read_curriculum(job.config, tasks)
        read_taught(run, tasks)
    return tasks


def _run_stages(job: Job, run: Run, stages: list[Stage]) -> None:
    _announce(job, run, stages)
    for number, stage in enumerate(stages, 1):
        if not stage.night.stages[stage.name].over:
            words.summarise(run, stage.recipe, status="running", stage=stage.name)
            _run_or_skip(stage, f"\nStage {number} of {len(stages)}, {stage.name}")


def _run_or_skip(stage: Stage, title: str) -> None:
    night, room = stage.night, stage.recipe.room(stage.name)
    record, reason = night.stages[stage.name], stage.reason_to_skip()
    if not reason and record.status == "waiting":
        reason = stage.why_no_room(room)
    if reason:
        say(f"{title}, is skipped. {reason}", "bold")
        record.status, record.note = "skipped", reason
    else:
        say(f"{title}. {stage.purpose()}", "bold")
        with night.timing(stage.name):
            note = stage.run(room)
        record.status, record.note = "done", note
        say(note, "bold")
    night.write()


MODE = Overnight()
