"""`mode=eval`, for any agent. Only a local model brings torch in."""

import asyncio
import logging
from collections import Counter
from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

from waa_rl.agents.person.agent import Person
from waa_rl.agents.person.opening import person_on_page
from waa_rl.agents.person.scores import Score, Scores
from waa_rl.config.schema import EXPERT, Config
from waa_rl.console import say
from waa_rl.data.grounding.collect import labelled_screens
from waa_rl.data.grounding.measure import measure
from waa_rl.envs import TaskSet
from waa_rl.envs.pool import Pool
from waa_rl.envs.selection import narrowed
from waa_rl.episode import Group, Task
from waa_rl.errors import UserError
from waa_rl.evaluation import benchmark
from waa_rl.models.source import ModelSource
from waa_rl.modes.shared.agents import Opened, open_agent
from waa_rl.modes.shared.running import EVALUATING, NEW_ADAPTER, PLAYING, RunMode
from waa_rl.preflight.checks import check_labelled_screens
from waa_rl.preflight.mode import Job
from waa_rl.preflight.plan import announce
from waa_rl.report import closing
from waa_rl.report.wandb_log import WandbLog
from waa_rl.report.writing import reported
from waa_rl.rollout.daemon import daemon_factory
from waa_rl.rollout.same_model import unconfirmed
from waa_rl.rollout.schedule import evaluation_plan
from waa_rl.runs import subject
from waa_rl.runs.evaluations import Evaluation, is_complete
from waa_rl.runs.run import Run
from waa_rl.runs.workload import Workload
from waa_rl.signals import cancel_on_signal

log = logging.getLogger(__name__)

_USUAL_SHARE = 0.2


class Evaluate(RunMode):
    reads = *PLAYING, *EVALUATING, "trainer.only_tasks", "grounding", "sft.feature_disk_mb", "backend.daemon_cls"
    ignores = *NEW_ADAPTER, "policy.temperature"

    def workload(self, config: Config) -> Workload:
        if config.grounding.evaluate:
            return Workload(plays=True, labelled_screens=True, screens_recur=True)
        return Workload(plays=True, evaluates="only")

    def check(self, config: Config) -> None:
        grounding = config.grounding
        if config.record.waa_results and not getattr(config.env, "task_dir", None):
            raise UserError("The WAA benchmark takes mode=eval and env=waa, with env.task_dir set to a WAA checkout.")
        if grounding.evaluate:
            _check_grounding(config)
        elif not config.trainer.eval_episodes:
            raise UserError("trainer.eval_episodes=0 leaves mode=eval nothing to do. Set it to 1 or more.")
        elif grounding.screens:
            raise UserError(
                f"grounding.screens={grounding.screens} would not be used. Add grounding.evaluate=true, or drop it."
            )

    def describe(self, run: Run) -> dict[str, str]:
        grounding = run.config.grounding
        if not grounding.evaluate:
            return {}
        source = grounding.screens or f"{grounding.eval_episodes} held-out episodes"
        return {"grounding": f"{grounding.questions} questions a screen, on the screens of {source}"}

    def is_finished(self, job: Job, summary: Mapping[str, Any]) -> bool:
        weights = ModelSource(job.config.policy).weight_marks()
        return is_complete(job.folder, summary) and subject.is_current(job.folder, job.config, weights)

    def execute(self, job: Job, run: Run) -> float | None:
        with reported(job.config, run.path), run.recording_outcome():
            asyncio.run(self._evaluate(job, run))
            return closing.after_grounding(run) if job.config.grounding.evaluate else closing.after_evaluation(run)

    async def _evaluate(self, job: Job, run: Run) -> None:
        config = job.config
        tasks = config.env.local_tasks()
        async with Pool(config.env) as pool:
            if not (config.grounding.evaluate and config.grounding.screens):
                await pool.check()
                tasks = await config.env.tasks()
            tasks = narrowed(tasks, config.trainer.only_tasks) if tasks else TaskSet([], [])
            self.check_expert(config, tasks)
            self._announce(job, run, tasks)
            run.write_summary(status="running")
            await (evaluate_grounding if config.grounding.evaluate else evaluate)(run, pool, tasks)

    def _announce(self, job: Job, run: Run, tasks: TaskSet) -> None:
        announce(job, run, tasks)


class FirstEpisodes(Evaluate):
    """The beginning of a larger evaluation. It prints no plan and no score, as those would not hold for the whole."""

    def execute(self, job: Job, run: Run) -> None:
        with run.recording_outcome():
            asyncio.run(self._evaluate(job, run))

    def _announce(self, job: Job, run: Run, tasks: TaskSet) -> None:
        run.use_tasks(tasks)
        run.write_config()


def _check_grounding(config: Config) -> None:
    if not config.grounding.eval_episodes:
        raise UserError("grounding.eval_episodes=0 leaves grounding.evaluate nothing to do. Set it to 1 or more.")
    if config.policy.kind == EXPERT:
        raise UserError("policy=expert follows a task's script and reads no question. Choose a model.")
    if config.policy.kind == "person":
        raise UserError("grounding.evaluate=true measures a model, and not policy=person. Choose one.")
    check_labelled_screens(config, "grounding.evaluate=true")


def _person(run: Run, plan: dict[int, Task]) -> Opened:
    scored = [one for one in run.evaluation("eval").outcomes() if one.reward is not None]
    scores = Scores([Score(plan[one.number].instruction, one.reward) for one in scored], len(plan))
    return person_on_page(run, Person(scores, ("discard",), run.config.env.max_steps), says_what_is_kept=True)


async def evaluate(run: Run, pool: Pool, tasks: TaskSet) -> None:
    config, evaluation, replies = run.config, run.evaluation("eval"), _Replies()
    make_daemon = daemon_factory(config, run.path, pool, tasks)
    plan = evaluation_plan(config, tasks)
    owed = _begin(run, evaluation, plan)
    to_confirm = [one for one in evaluation.outcomes() if one.number not in owed and config.policy.may_be_swapped]
    async with open_agent(run, lambda: _person(run, plan)) if owed or to_confirm else nullcontext() as agent:
        stale = await unconfirmed(agent, config, run.path, to_confirm) if agent else set()
        if stale:
            log.warning(
                "The served model no longer gives the replies of %d of %d stored episodes, so those are played again. "
                "The earlier evaluation is kept in %s.",
                *(len(stale), len(to_confirm), subject.copy_aside(run.path)),
            )
            evaluation.forget(stale)
            owed = _begin(run, evaluation, plan)
        if kept := len(plan) - len(owed):
            again = "" if owed else " To play them anew, name another hydra.run.dir."
            say(f"{kept} of {len(plan)} episodes were scored by an earlier start.{again}")
        if agent and owed:
            try:
                with cancel_on_signal():
                    await make_daemon(agent).evaluate(evaluation, replies.note)
            finally:
                run.write_summary(episodes=len(plan) - len(evaluation.owed(plan)))
    scores = run.record_evaluation(evaluation)
    if config.record.waa_results:
        run.write(benchmark.NAME, benchmark.write_results(run.path, config, evaluation.outcomes()))
    run.write_summary(episodes=scores["eval/episodes"], eval_after=scores["eval/success"])
    with WandbLog(config, run.path) as wandb:
        wandb.log({"step": 0} | scores)
    replies.warn()


def _begin(run: Run, evaluation: Evaluation, plan: dict[int, Task]) -> dict[int, Task]:
    """There is no rate while episodes are owed, as those that end first are no fair sample."""
    if owed := evaluation.begin(plan):
        for name in ("eval.json", benchmark.NAME):
            (run.path / name).unlink(missing_ok=True)
        run.write_summary(episodes=len(plan) - len(owed), eval_after=None)
    return owed


class _Replies:
    """A wrong setting gives the same low score as a weak model."""

    def __init__(self) -> None:
        self._problems: Counter[str] = Counter()
        self._turns = self._cut = 0

    def note(self, group: Group) -> None:
        invalid = [turn for turn in group.turns if turn.action is None]
        self._problems.update(turn.problem for turn in invalid)
        self._turns += len(group.turns)
        self._cut += sum(turn.reply.truncated for turn in invalid)

    def warn(self) -> None:
        if self._problems.total() > _USUAL_SHARE * self._turns:
            log.warning(
                "%d of %d turns held no valid action (most often: %s), and %d of those were cut off. "
                "Check policy.dialect and policy.max_new_tokens against the replies in the report.",
                *(self._problems.total(), self._turns, self._problems.most_common(1)[0][0], self._cut),
            )


async def evaluate_grounding(run: Run, pool: Pool, tasks: TaskSet) -> None:
    screens = await labelled_screens(run.config, run.path, pool, tasks, "held_out")
    async with open_agent(run) as agent:
        run.record_grounding(await measure(agent, pool.desktops[0], screens, run.config.grounding.questions))


MODE = Evaluate()
