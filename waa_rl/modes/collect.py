"""`mode=collect`: any agent plays training tasks, and every episode is kept."""

import asyncio
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from waa_rl.agents.person.agent import Person
from waa_rl.agents.person.opening import person_on_page
from waa_rl.agents.person.scores import Scores
from waa_rl.config.schema import Config
from waa_rl.console import progress, say
from waa_rl.data.grounding import screens
from waa_rl.data.grounding.labelling import Labelling
from waa_rl.envs import TaskSet
from waa_rl.envs.base import fingerprints
from waa_rl.envs.pool import Pool
from waa_rl.envs.selection import narrowed
from waa_rl.episode import Task
from waa_rl.errors import UserError, named
from waa_rl.files import read_json
from waa_rl.modes.shared.agents import Opened, open_agent
from waa_rl.modes.shared.running import NEW_ADAPTER, PLAYING, RunMode
from waa_rl.preflight.mode import Job
from waa_rl.preflight.plan import announce
from waa_rl.report import tables
from waa_rl.report.wandb_log import WandbLog
from waa_rl.report.writing import reported
from waa_rl.rollout.collector import Collector, VariantCollector
from waa_rl.rollout.recording import Recording
from waa_rl.runs.collection import Collection
from waa_rl.runs.run import Run
from waa_rl.runs.run_directory import COLLECTION, in_night
from waa_rl.runs.stopping import what_follows
from waa_rl.runs.workload import Workload
from waa_rl.signals import cancel_on_signal

log = logging.getLogger(__name__)


class Collect(RunMode):
    reads = *PLAYING, "collect", "trainer.only_tasks", "grounding.turns"
    ignores = *NEW_ADAPTER, "record"

    def __init__(self, variants: Sequence[Task] | None = None) -> None:
        """A night's rounds name the very `variants` to play."""
        self._variants = variants

    def workload(self, config: Config) -> Workload:
        return Workload(plays=True, screens_recur=config.policy.local)

    def check(self, config: Config) -> None:
        if config.collect.labels and not config.env.has_labels:
            raise UserError(
                "collect.labels=true: this env cannot name its widgets. Use env=linux or env=sim, or drop it."
            )

    def played_tasks(self, config: Config, tasks: TaskSet) -> list[Task]:
        held_out = tasks.reserved if config.collect.held_out else []
        return narrowed(tasks, config.trainer.only_tasks).train + held_out

    def describe(self, run: Run) -> dict[str, str]:
        which = "training and held-out" if run.config.collect.held_out else "training"
        return {"collect": f"{run.config.collect.episodes} episodes of {which} tasks"}

    def cautions(self, run: Run, tasks: TaskSet | None) -> list[str]:
        episodes = run.config.collect.episodes
        if tasks and episodes < (played := len(self.played_tasks(run.config, tasks))):
            return [f"collect.episodes={episodes} reaches only {episodes} of {played} tasks."]
        return []

    def resumes(self, folder: Path) -> bool:
        return (folder / COLLECTION).exists()

    def is_finished(self, job: Job, summary: Mapping[str, Any]) -> bool:
        return bool(summary["episodes"] >= job.config.collect.episodes)

    def execute(self, job: Job, run: Run) -> None:
        with reported(job.config, run.path), run.recording_outcome():
            asyncio.run(self._collect(job, run))
            _say_outcome(run)

    async def _collect(self, job: Job, run: Run) -> None:
        config = job.config
        async with Pool(config.env) as pool:
            await pool.check()
            tasks = await config.env.tasks()
            played = self.played_tasks(config, tasks)
            if not played:
                raise UserError("env.eval_task_ids holds out every task, so none is left to collect. Name fewer.")
            self.check_expert(config, tasks)
            announce(job, run, tasks)
            kept = _open_collection(run, tasks, played)
            if kept.episodes >= config.collect.episodes:
                return
            async with open_agent(run, lambda: _person(run)) as teacher:
                agent = Labelling(teacher, run.path / screens.FOLDER) if config.collect.labels else teacher
                if isinstance(teacher, Person):
                    await _play(run, Recording(config, played, pool, agent, kept, teacher), kept)
                elif self._variants is None:
                    await _play(run, Collector(config, played, pool, agent, kept), kept)
                else:
                    await _play(run, VariantCollector(config, self._variants, pool, agent, kept), kept)


def _open_collection(run: Run, tasks: TaskSet, played: list[Task]) -> Collection:
    kept = Collection(run.path, played, {task.id for task in tasks.reserved}, fingerprints(run.config.env, tasks))
    if outdated := +kept.outdated:
        log.warning(
            "These tasks have been edited since they scored %d episode(s): %s. "
            "Those stay on the disk, but are neither counted nor taught.",
            *(outdated.total(), named(outdated)),
        )
    run.write_summary(status="running", stopped=None, **kept.summary())
    if kept.episodes:
        say(f"Resuming after {kept.episodes} episode(s), {kept.successes} of them solved.")
    return kept


def _person(run: Run) -> Opened:
    person = Person(Scores(wanted=run.config.collect.episodes), ("discard", "skip"), None)
    return person_on_page(run, person, says_what_is_kept=False)


async def _play(run: Run, collector: Collector, kept: Collection) -> None:
    try:
        with cancel_on_signal(), progress("episode", run.config.collect.episodes, kept.episodes) as show:

            def on_each() -> None:
                run.write_summary(**kept.summary())
                show(kept.episodes, f"{kept.solved} of {len(kept.counts)} tasks solved")

            await collector.run(on_each)
    except (asyncio.CancelledError, KeyboardInterrupt):
        say(_what_is_kept(run), "yellow")
        raise
    finally:
        kept.write()
    run.write_summary(stopped=collector.stopped or None)


def _what_is_kept(run: Run) -> str:
    episodes, successes = run.summary["episodes"], run.summary["successes"]
    if not episodes:
        return "Stopped before any episode was kept. The same command starts again."
    wanted = run.config.collect.episodes
    return f"Stopped at {episodes} of {wanted} episodes, {successes} of them solved. They are kept in {run.path}."


def _say_outcome(run: Run) -> None:
    summary, wanted = run.summary, run.config.collect.episodes
    if not summary["episodes"]:
        if summary["stopped"]:
            raise UserError(f"{summary['stopped']} {_what_is_kept(run)}")
        raise UserError(f"No episode could be scored. The faults are in {run.path / 'episodes'}.")
    collection = read_json(run.path / COLLECTION)
    with WandbLog(run.config, run.path) as wandb:
        wandb.log({"step": 0} | {f"collect/{name}": summary[name] for name in ("episodes", "successes")})
    say(tables.collection(collection["tasks"]))
    if summary["episodes"] < wanted:
        why = summary["stopped"] or "No task is left that needs an episode and can be scored."
        say(f"{_what_is_kept(run)} {why}", "yellow")
        if summary["stopped"]:
            say(what_follows(run.path))
    if held_out := collection["held_out"]:
        say(f"Held-out tasks were collected: {named(held_out)}. They are taught only with sft.held_out=true.", "yellow")
    if in_night(run.path):  # The night says what it does with them.
        return
    if summary["successes"]:
        say(f"{summary['successes']} episode(s) succeeded. To teach them: mode=sft sft.data={run.path}", "bold")
    else:
        say("No episode succeeded, so there is nothing to teach. Try another teacher, or easier tasks.", "bold")


MODE = Collect()
