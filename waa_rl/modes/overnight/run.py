"""Running the stages that are left."""

import asyncio
import ctypes
import gc
import sys
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from waa_rl.backends.verl import needs
from waa_rl.backends.verl.prepare import places_of
from waa_rl.config.schema import Config
from waa_rl.envs import TaskSet
from waa_rl.envs.pool import Pool
from waa_rl.errors import UserError
from waa_rl.modes.agents import check_agent
from waa_rl.modes.checks import check, check_backend
from waa_rl.modes.demonstrations import read_ahead
from waa_rl.modes.export import export
from waa_rl.modes.overnight import budget, words
from waa_rl.modes.overnight.recipe import Recipe
from waa_rl.modes.overnight.tasks import keep_to_its_tasks
from waa_rl.modes.report import reported
from waa_rl.modes.start import announce
from waa_rl.tracking.checkpoint_files import EXPORTED
from waa_rl.tracking.console import duration, say
from waa_rl.tracking.night import STAGES, Night
from waa_rl.tracking.outcome import say_verdict
from waa_rl.tracking.run import Run
from waa_rl.tracking.run_directory import read_summary
from waa_rl.tracking.verdict import FEWEST_CHANGES


class RunMode(Protocol):
    def __call__(self, config: Config, folder: Path, *, tasks: TaskSet | None = None) -> object: ...


def checked_recipe(run: Run, tasks: TaskSet | None) -> Recipe:
    """Whatever the settings can tell of a late stage is found before the first begins."""
    recipe = Recipe(run.config, Night.read(run.path), tasks)
    if tasks and not all(stage.over for stage in recipe.night.stages.values()):
        keep_to_its_tasks(recipe.night, run.config.env, tasks)
    if not (recipe.reason_to_skip("collect") or recipe.night.done("collect")):
        collecting = recipe.settings("collect")
        try:
            check(collecting)
            check_agent(collecting)
        except UserError as error:
            raise UserError(f"overnight.teacher={run.config.overnight.teacher}: {error}") from None
    if not (recipe.reason_to_skip("teach") or recipe.night.done("teach")):
        teaching = recipe.settings("teach")
        check(replace(teaching, sft=replace(teaching.sft, data=str(run.path)), grounding=run.config.grounding))
        check_backend(teaching, recipe.night.folder("teach"))
    config = run.config
    if config.uses_verl and not config.dry_run and config.launch.name == "local" and not recipe.night.done("rl"):
        places = places_of(config, recipe.night.folder("rl"))
        if problems := needs.missing(config, places.vagen_root, places.python):
            raise UserError("backend=verl could not start when its stage came.\n  " + "\n  ".join(problems))
    return recipe


def overnight(run: Run, run_mode: RunMode) -> float | None:
    config, night = run.config, Night.read(run.path)
    with reported(config, run.path), run.recording_outcome():
        if not all(stage.over for stage in night.stages.values()):
            tasks = asyncio.run(_tasks(config))
            if not night.done("teach"):
                read_ahead(run, tasks)
            recipe = checked_recipe(run, tasks)
            announce(run, tasks)
            say(words.plan(recipe))
            for name in STAGES:
                if not (night := recipe.night).stages[name].over:
                    _summarise(run, night, status="running", stage=name)
                    _run_stage(recipe, name, run_mode)
        _summarise(run, night, stage=None)
        _say_outcome(night)
    after: float | None = run.summary["eval_after"]
    return after


async def _tasks(config: Config) -> TaskSet:
    async with Pool(config.env) as pool:
        await pool.check()
        tasks = await config.env.tasks()
    if not tasks.train:
        raise UserError("env.eval_task_ids holds out every task, so none is left to train on. Name fewer.")
    return tasks


def _run_stage(recipe: Recipe, name: str, run_mode: RunMode) -> None:
    night, title = recipe.night, f"\nStage {STAGES.index(name) + 1} of {len(STAGES)}, {name}"
    stage = night.stages[name]
    late = name in ("probe", "rl") and stage.status == "waiting" and not recipe.seconds_for(name)
    if reason := recipe.reason_to_skip(name) or ("overnight.hours leaves it no time." if late else ""):
        say(f"{title}, is skipped. {reason}", "bold")
        stage.status, stage.note = "skipped", reason
    else:
        limit = f" It may take {duration(recipe.seconds_for(name))}." if name in budget.WEIGHTS else ""
        say(f"{title}. {words.purpose(recipe, name)}{limit}", "bold")
        with night.timing(name):
            if name == "start" and night.eval_episodes is None:
                night.eval_episodes = _affordable(recipe, run_mode)
            if name == "export":
                export(recipe.settings(name), night.path, (), lock=False)  # which the night holds
            else:
                run_mode(recipe.settings(name), night.folder(name), tasks=recipe.tasks)
            _free_memory()
        stage.status, stage.note = "done", words.result(recipe, name)
        say(stage.note, "bold")
    night.write()


def _affordable(recipe: Recipe, run_mode: RunMode) -> int:
    """Time the first episodes of the first evaluation, which then goes on from them."""
    config, folder, most = recipe.config, recipe.night.folder("start"), recipe.config.trainer.eval_episodes
    desktops = len(config.env.desktops())
    if config.env.instant or most <= (least := max(FEWEST_CHANGES, desktops)):
        return most
    assert recipe.tasks is not None
    run_mode(recipe.evaluation("start", least), folder)
    _free_memory()
    each = budget.episode_seconds(folder, desktops)
    count = budget.affordable_episodes(recipe.hours, each, len(recipe.tasks.held_out), least, most)
    fewer = f", and not {most}. More overnight.hours would show smaller gains" if count < most else ""
    say(f"An episode costs {each:.3g} s, so each evaluation plays {count}{fewer}.", "bold")
    return count


def _free_memory() -> None:
    """The next stage loads its own model, and verl's does so in other processes."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # or glibc keeps gigabytes for threads that have ended
    if torch := sys.modules.get("torch"):
        torch.cuda.empty_cache()


def _summarise(run: Run, night: Night, **fields: object) -> None:
    scores, gains, ended = night.scores(), night.gains(), all(stage.over for stage in night.stages.values())
    verdict = night.verdict() if ended else None
    summaries = {name: read_summary(night.folder(name)) for name in STAGES if night.done(name)}
    stages: dict[str, dict[str, object]] = {name: dict(vars(stage)) for name, stage in night.stages.items()}
    for name, gain in ((name, gains.get(name)) for name in scores):
        change = gain and {key: getattr(gain, key) for key in ("verdict", "difference", "low", "high")}
        stages[name] |= {"success": scores[name]["success"], "change": change}
    trained = night.trained
    run.write_summary(
        steps=sum(summary.get("steps", 0) for summary in summaries.values()),
        episodes=sum(summary.get("episodes", 0) for summary in summaries.values()),
        hours=night.seconds / 3600,
        eval_before=scores["start"]["success"] if "start" in scores else None,
        eval_after=[*scores.values()][-1]["success"] if ended and scores else None,
        eval_verdict=verdict and verdict.verdict,
        eval_change=verdict and {key: getattr(verdict, key) for key in ("difference", "low", "high", "covers")},
        checkpoint=trained and f"{trained.name}/{read_summary(trained).get('checkpoint', '')}",
        model=EXPORTED if night.done("export") else None,
        stages=stages,
        **fields,
    )


def _say_outcome(night: Night) -> None:
    say(f"\nThe night took {duration(night.seconds)}.")
    if night.scores():
        say(f"Held-out success:\n{words.outcome(night)}", "bold")
    if verdict := night.verdict():
        say_verdict(verdict)
    if (gain := night.gains().get("final")) and gain.verdict == "worse" and night.done("teach"):
        say(f"RL made the model worse. The taught one is in {night.folder('teach')}.", "yellow")
    if night.done("export"):
        say(f"Model: {night.path / EXPORTED}", "bold")
    else:
        say(f"Nothing was trained. {night.stages['collect'].note} {night.stages['rl'].note}", "yellow")
