"""`mode=eval`, for any agent. Only a local model brings torch in."""

import logging
from collections import Counter
from collections.abc import Sequence

from waa_rl.data.grounding.collect import labelled_screens
from waa_rl.data.grounding.measure import measure
from waa_rl.envs import TaskSet
from waa_rl.envs.pool import Pool
from waa_rl.episode import Group
from waa_rl.modes.agents import open_agent
from waa_rl.rollout.daemon import daemon_factory
from waa_rl.tracking.console import progress
from waa_rl.tracking.run import Run

log = logging.getLogger(__name__)

_USUAL_SHARE = 0.2


async def evaluate(run: Run, pool: Pool, tasks: TaskSet) -> None:
    make_daemon = daemon_factory(run.config, run.path, pool, tasks)
    played: list[Group] = []
    async with open_agent(run, tasks) as agent:
        with progress("episode", run.config.trainer.eval_episodes, 0) as show:

            def keep(group: Group) -> None:
                played.append(group)
                show(len(played), "")

            try:
                groups = await make_daemon(agent).evaluate(tasks.held_out or tasks.train, keep)
            except BaseException:
                run.record_unfinished_evaluation(played)
                raise
    run.record_sole_evaluation(groups)
    _warn_of_replies(groups)


def _warn_of_replies(groups: Sequence[Group]) -> None:
    """A wrong setting gives the same low score as a weak model."""
    turns = [turn for group in groups for turn in group.turns]
    problems = Counter(turn.problem for turn in turns if turn.action is None)
    if problems.total() > _USUAL_SHARE * len(turns):
        cut = sum(turn.reply.truncated for turn in turns if turn.action is None)
        log.warning(
            "%d of %d turns held no valid action (most often: %s), and %d of those were cut off. "
            "Check policy.dialect and policy.max_new_tokens against the replies in the report.",
            *(problems.total(), len(turns), problems.most_common(1)[0][0], cut),
        )


async def evaluate_grounding(run: Run, pool: Pool, tasks: TaskSet) -> None:
    screens = await labelled_screens(run.config, run.path, pool, tasks, "held_out")
    async with open_agent(run, tasks) as agent:
        run.record_grounding(await measure(agent, pool.desktops[0], screens, run.config.grounding.questions))
