"""The turns of each supervised step: the same ones for the same seed and step."""

import asyncio
from itertools import chain

import numpy as np

from waa_rl.backends.standalone.demonstrations import Example, of_expert, of_folder
from waa_rl.config.schema import EXPERT, Config
from waa_rl.envs import TaskSet
from waa_rl.envs.pool import Pool
from waa_rl.episode import Task
from waa_rl.errors import UserError
from waa_rl.tracking.console import progress

_MOST_FAILURES = 100  # in a row
_AT_ONCE = 100


class Lessons:
    def __init__(self, config: Config, tasks: TaskSet, pool: Pool) -> None:
        self._config, self._tasks, self._pool = config, tasks.train, pool
        self._failures = 0
        self.stored: list[Example] = []
        if config.sft.data != EXPERT:
            self.stored = list(chain.from_iterable(of_folder("sft.data", config.sft.data, tasks.train, tasks.held_out)))

    async def batch(self, step: int) -> list[Example]:
        """Stored turns each come up once in a round."""
        sft, seed = self._config.sft, self._config.seed
        if sft.episodes and not self.stored:
            await self._collect(sft.episodes)
        if not self.stored:
            return await self._fresh(np.random.default_rng([seed, step]))
        first = step * sft.batch_size
        places = [divmod(index, len(self.stored)) for index in range(first, first + sft.batch_size)]
        orders = {n: np.random.default_rng([seed, n]).permutation(len(self.stored)) for n in dict(places)}
        return [self.stored[orders[n][place]] for n, place in places]

    async def _collect(self, episodes: int) -> None:
        rng, examples = np.random.default_rng(self._config.seed), []
        tasks = [self._variant(number % len(self._tasks), rng) for number in range(episodes)]
        with progress("demonstrations", episodes) as show:
            for start in range(0, episodes, _AT_ONCE):
                examples += await self._play(tasks[start : start + _AT_ONCE])
                show(min(episodes, start + _AT_ONCE), "")
        if not examples:
            raise UserError(f"The expert solved none of sft.episodes={episodes}. Try it with mode=validate.")
        self.stored = examples

    async def _fresh(self, rng: np.random.Generator) -> list[Example]:
        size, examples = self._config.sft.batch_size, list[Example]()
        together = 1 if self._config.env.instant else len(self._pool.desktops)
        while len(examples) < size:
            tasks = [self._variant(int(rng.integers(len(self._tasks))), rng) for _ in range(together)]
            examples += await self._play(tasks)
        return [examples[index] for index in rng.permutation(len(examples))[:size]]

    def _variant(self, index: int, rng: np.random.Generator) -> Task:
        return self._config.env.variant(self._tasks[index], int(rng.integers(2**31)), held_out=False)

    async def _play(self, tasks: list[Task]) -> list[Example]:
        episodes = await asyncio.gather(*(of_expert(self._pool, task) for task in tasks))
        self._failures = 0 if any(episodes) else self._failures + len(tasks)
        if self._failures >= _MOST_FAILURES:
            raise UserError(f"The expert failed {self._failures} episodes in a row. Try it with mode=validate.")
        return list(chain.from_iterable(episodes))
