"""Which task and layout each group gets. Both backends follow it, so equal seeds meet equal tasks."""

from collections.abc import Sequence

import numpy as np

from waa_rl.envs import Env
from waa_rl.envs.pool import Pool
from waa_rl.episode import Task
from waa_rl.errors import UserError

_ORDER, _LAYOUT, TRAIN, EVAL = range(4)  # separate random streams


def task_in_turn(tasks: Sequence[Task], pool: Pool, seed: int, index: int) -> Task:
    """The task of a run's `index`-th group. Every usable task comes up once in each round."""
    usable = [task for task in tasks if pool.usable(task)]
    if not usable:
        raise UserError(f"No task is left to train on.\n{pool.refusals()}")
    round_number, place = divmod(index, len(usable))
    order = np.random.default_rng([seed, _ORDER, round_number]).permutation(len(usable))
    return usable[int(order[place])]


def training_variant(env: Env, task: Task, seed: int, index: int) -> Task:
    layout = int(np.random.default_rng([seed, _LAYOUT, index]).integers(2**31))
    return env.variant(task, layout, held_out=False)


def evaluation_variant(env: Env, tasks: Sequence[Task], index: int) -> Task:
    layout, place = divmod(index, len(tasks))
    return env.variant(tasks[place], layout, held_out=True)
