"""Which task and layout each group gets. Both backends follow it, so equal seeds meet equal tasks."""

from collections.abc import Sequence

import numpy as np

from waa_rl.envs import Env
from waa_rl.envs.pool import Pool
from waa_rl.episode import Task
from waa_rl.errors import UserError
from waa_rl.rollout.focus import Focus

_ORDER, _LAYOUT, TRAIN, EVAL, _FOCUS, HINT = range(6)  # separate random streams


def _usable(tasks: Sequence[Task], pool: Pool) -> list[Task]:
    if usable := [task for task in tasks if pool.usable(task)]:
        return usable
    raise UserError(f"No task is left to train on.\n{pool.refusals()}")


def task_in_turn(tasks: Sequence[Task], pool: Pool, seed: int, index: int) -> Task:
    """The task of a run's `index`-th group. Every usable task comes up once in each round."""
    usable = _usable(tasks, pool)
    round_number, place = divmod(index, len(usable))
    order = np.random.default_rng([seed, _ORDER, round_number]).permutation(len(usable))
    return usable[int(order[place])]


def task_in_focus(
    tasks: Sequence[Task], pool: Pool, seed: int, index: int, focus: Focus, *, revisit: float, retry: bool
) -> Task:
    """Drawn in proportion to its weight in `focus`, which counts as `revisit` at least."""
    usable = _usable(tasks, pool)
    weights = np.maximum(revisit, focus.weights(usable, retry=retry))
    return usable[int(np.random.default_rng([seed, _FOCUS, index]).choice(len(usable), p=weights / weights.sum()))]


def training_variant(env: Env, task: Task, seed: int, index: int) -> Task:
    layout = int(np.random.default_rng([seed, _LAYOUT, index]).integers(2**31))
    return env.variant(task, layout, held_out=False)


def evaluation_variant(env: Env, tasks: Sequence[Task], index: int) -> Task:
    layout, place = divmod(index, len(tasks))
    return env.variant(tasks[place], layout, held_out=True)
