"""Which task and layout each group gets. Both backends follow it, so equal seeds meet equal tasks."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean, pstdev

import numpy as np

from waa_rl.envs import Env
from waa_rl.envs.pool import Pool
from waa_rl.episode import Group, Task
from waa_rl.errors import UserError

_ORDER, _LAYOUT, TRAIN, EVAL, _FOCUS = range(5)  # separate random streams
_PRIOR = 1.0, 0.0  # the spreads that every domain is credited with at the start
_KEPT = 0.3  # of a task's spread, when another group of it is scored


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
    tasks: Sequence[Task], pool: Pool, seed: int, index: int, spread: Mapping[str, float], revisit: float
) -> Task:
    """Drawn in proportion to how much each task's rewards vary, which counts as `revisit` at least.

    An untried task is expected to vary as the tried ones of its domain do.
    """
    usable = _usable(tasks, pool)
    known: dict[str, list[float]] = defaultdict(lambda: list(_PRIOR))
    for task in usable:
        known[task.domain] += [spread[task.id]] if task.id in spread else []
    expected = {domain: fmean(values) for domain, values in known.items()}
    weights = np.array([max(revisit, spread.get(task.id, expected[task.domain])) for task in usable])
    return usable[int(np.random.default_rng([seed, _FOCUS, index]).choice(len(usable), p=weights / weights.sum()))]


def note_spread(spread: dict[str, float], group: Group) -> None:
    """1 when half the episodes succeed, 0 when all earn the same. Faults say nothing about a task's worth."""
    if len(group.episodes) > 1:
        now = 2 * pstdev(episode.reward for episode in group.episodes)
        spread[group.task.id] = _KEPT * spread.get(group.task.id, now) + (1 - _KEPT) * now


def training_variant(env: Env, task: Task, seed: int, index: int) -> Task:
    layout = int(np.random.default_rng([seed, _LAYOUT, index]).integers(2**31))
    return env.variant(task, layout, held_out=False)


def evaluation_variant(env: Env, tasks: Sequence[Task], index: int) -> Task:
    layout, place = divmod(index, len(tasks))
    return env.variant(tasks[place], layout, held_out=True)
