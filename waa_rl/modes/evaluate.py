"""`mode=eval`, for any agent. Only a local model brings torch in."""

import logging
from collections import Counter
from contextlib import nullcontext

from waa_rl.data.grounding.collect import labelled_screens
from waa_rl.data.grounding.measure import measure
from waa_rl.envs import TaskSet
from waa_rl.envs.pool import Pool
from waa_rl.episode import Group, Task
from waa_rl.modes.agents import open_agent
from waa_rl.modes.same_model import unconfirmed
from waa_rl.rollout.daemon import daemon_factory
from waa_rl.rollout.schedule import evaluation_plan
from waa_rl.signals import cancel_on_signal
from waa_rl.tracking import benchmark, subject
from waa_rl.tracking.console import say
from waa_rl.tracking.evaluation import Evaluation
from waa_rl.tracking.run import Run
from waa_rl.tracking.wandb_log import WandbLog

log = logging.getLogger(__name__)

_USUAL_SHARE = 0.2


async def evaluate(run: Run, pool: Pool, tasks: TaskSet) -> None:
    config, evaluation, replies = run.config, run.evaluation("eval"), _Replies()
    make_daemon = daemon_factory(config, run.path, pool, tasks)
    plan = evaluation_plan(config, tasks)
    owed = _begin(run, evaluation, plan)
    to_confirm = [one for one in evaluation.outcomes() if one.number not in owed and config.policy.may_be_swapped]
    async with open_agent(run, tasks) if owed or to_confirm else nullcontext() as agent:
        if agent and (stale := await unconfirmed(agent, config, run.path, to_confirm)):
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
    async with open_agent(run, tasks) as agent:
        run.record_grounding(await measure(agent, pool.desktops[0], screens, run.config.grounding.questions))
