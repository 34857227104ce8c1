"""`mode=learn_app`: discovery, and then a night on what it has found, judged on effects that were held out."""

from collections.abc import Collection
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from waa_rl.authoring.discover.admitting import TEMPLATES
from waa_rl.authoring.discover.record import FORMAT, Record
from waa_rl.authoring.discover.splitting import Split, split
from waa_rl.config.schema import Config
from waa_rl.console import say
from waa_rl.envs import Env
from waa_rl.envs.templates.library import SHIPPED
from waa_rl.errors import UserError
from waa_rl.evaluation.scores import rate
from waa_rl.files import check_format, read_json, write_json
from waa_rl.modes.discover import Discover, check_discovery, say_plan
from waa_rl.modes.eval import Evaluate
from waa_rl.modes.overnight import Overnight
from waa_rl.modes.overnight.recipe import Recipe
from waa_rl.modes.overnight.stage import start
from waa_rl.preflight.checks import check, check_model_files
from waa_rl.preflight.mode import Choice, Job
from waa_rl.runs.evaluations import read_result
from waa_rl.runs.night import Night
from waa_rl.runs.run import Run
from waa_rl.runs.run_directory import read_summary

DISCOVERY, SPLIT = "discovery", "split.json"


class LearnApp(Overnight):
    reads = *Overnight.reads, "discover", "tasks.variants"
    further_evaluations = 1

    def check(self, config: Config) -> None:
        check_discovery(config)
        if config.overnight.second_eval_task_ids:
            raise UserError(
                "mode=learn_app chooses its own further evaluations. Leave overnight.second_eval_task_ids out."
            )
        super().check(config)

    def start(self, job: Job) -> float | None:
        """Once the night has begun its tasks are fixed, and the stored settings name them."""
        if self.resumes(job.folder):
            return super().start(job)
        self._check_before_discovering(job)
        if job.config.dry_run:
            say_plan(job.config)
            say(f"A night of {job.config.overnight.hours:g} hour(s) follows, planned once the tasks are known.")
            say("Dry run: nothing was loaded or contacted.")
            return None
        start(Discover(resumed_in=job.folder), job.config, job.folder / DISCOVERY)
        chosen = split(Record.read(job.folder / DISCOVERY), job.config.seed)
        write_json(job.folder / SPLIT, {"format": FORMAT} | asdict(chosen))
        return super().start(_on_discovered_tasks(job, chosen))

    def _check_before_discovering(self, job: Job) -> None:
        config, env = job.config, check_discovery(job.config)
        if env.task_ids or env.eval_task_ids or env.templates != SHIPPED:
            raise UserError(
                "mode=learn_app trains on the tasks that it discovers. Leave env.templates, env.task_ids and "
                "env.eval_task_ids out, or give them to experiments=overnight."
            )
        self.check_agent(config)
        check_model_files(config)
        self.check_machine(job)
        student = Recipe(config, None, Night(job.folder), None).student()
        check(self.job(replace(config, policy=student), job.folder))

    def after_stages(self, job: Job, run: Run, night: Night) -> None:
        evaluated = list(night.scores())
        if not evaluated:
            return
        chosen, recipe = _split(job), Recipe(job.config, None, night, None)
        last = night.folder(evaluated[-1])
        kinds = {
            "new effects, with the route": _scores(last, chosen.with_route),
            "new effects, without it": _scores(last, chosen.without_route),
        }
        env = job.config.env
        combinations = replace(env, eval_task_ids=chosen.new_combinations)
        values = replace(env, task_ids=chosen.new_values, eval_task_ids=[])
        for title, folder, ids, tasks in (
            ("new values of trained effects", night.path / "8-new-values", chosen.new_values, values),
            (
                "new combinations of trained effects",
                night.path / "9-new-combinations",
                chosen.new_combinations,
                combinations,
            ),
        ):
            if ids:
                _evaluate(recipe, title, folder, tasks, len(ids))
                kinds[title] = _scores(folder, ids)
        run.write_summary(kinds={title: scores for title, scores in kinds.items() if scores["episodes"]})

    def execute(self, job: Job, run: Run) -> float | None:
        after = super().execute(job, run)
        for title, scores in run.summary.get("kinds", {}).items():
            interval = f"{scores['low']:.2f} to {scores['high']:.2f}"
            say(f"{title:<36} {scores['success']:.2f} ({interval}) in {scores['episodes']} episodes", "bold")
        return after


def _evaluate(recipe: Recipe, title: str, folder: Path, env: Env, tasks: int) -> None:
    """The two further evaluations together may play as many episodes as the night's last."""
    if read_summary(folder).get("status") == "finished":
        return
    config = recipe.settings(folder, "eval", recipe.policy_after(recipe.night.trained))
    episodes = min(tasks, max(1, recipe.evaluation_episodes() // 2))
    say(f"\nEvaluate the final model on {title}.", "bold")
    start(Evaluate(), replace(config, env=env, trainer=replace(config.trainer, eval_episodes=episodes)), folder)


def _split(job: Job) -> Split:
    """The split is stored, as a discovery that is continued later would give another."""
    stored = read_json(job.folder / SPLIT)
    check_format(stored.pop("format", None), FORMAT, job.folder / SPLIT)
    return Split(**stored)


def _on_discovered_tasks(job: Job, chosen: Split) -> Job:
    config, held_out = job.config, chosen.with_route + chosen.without_route
    if not (chosen.train and held_out):
        raise UserError("Too few effects were found to hold one out. Raise discover.minutes, and run it here again.")
    templates = str((job.folder / DISCOVERY / TEMPLATES).absolute())
    env = replace(check_discovery(config), templates=templates, task_ids=chosen.train, eval_task_ids=held_out)
    choices = dict(job.choices)
    if "trainer.eval_episodes" in choices:  # It was auto.
        choices["trainer.eval_episodes"] = Choice(len(held_out), "one for each held-out task")
        config = replace(config, trainer=replace(config.trainer, eval_episodes=len(held_out)))
    return replace(job, config=replace(config, env=env), choices=choices)


def _scores(evaluation: Path, ids: Collection[str]) -> dict[str, Any]:
    return rate([outcome for outcome in read_result(evaluation, 0).outcomes if outcome.task in ids])


MODE = LearnApp()
