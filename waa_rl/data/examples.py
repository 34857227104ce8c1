"""The turns of each supervised step: the same ones for the same seed and step."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from waa_rl.actions.types import Action
from waa_rl.concurrency import gather_or_cancel
from waa_rl.config.schema import Config
from waa_rl.data.demonstrations import Dataset
from waa_rl.data.lazy import Mapped
from waa_rl.envs.pool import Pool
from waa_rl.episode import Episode, Seed, Task
from waa_rl.errors import UserError
from waa_rl.rollout.groups import demonstrate
from waa_rl.tracking.console import progress

T = TypeVar("T")

_MOST_FAILURES = 100  # in a row
_AT_ONCE = 100


class Example(NamedTuple):
    """One turn to imitate, by its place in its episode."""

    episode: Episode
    number: int
    options: Mapping[Action, float] | None = None
    """Where several actions are right, the chance of each. The turn's own is one of them."""


def in_epochs(items: Sequence[T], first: int, count: int, seed: Seed) -> list[T]:
    """Part of an endless series in which each item comes up once in an epoch."""
    places = [divmod(index, len(items)) for index in range(first, first + count)]
    orders = {n: np.random.default_rng([*seed, n]).permutation(len(items)) for n in dict(places)}
    return [items[orders[n][place]] for n, place in places]


def examples_of(episodes: Iterable[Episode]) -> list[Example]:
    """An invalid turn is not taught, though later prompts recall it."""
    return [Example(one, number) for one in episodes for number, turn in enumerate(one.turns) if turn.teachable]


def examples_at(dataset: Dataset, places: Sequence[int]) -> Sequence[Example]:
    """Those of `dataset.turns`, each read when it is asked for."""
    episodes, numbers = dataset.turns
    return Mapped(lambda place: Example(dataset[episodes[place]], numbers[place]), places)


class ExampleLoader:
    def __init__(
        self,
        config: Config,
        tasks: Sequence[Task],
        pool: Pool,
        stored: Sequence[Example],
        questions: Callable[[int], list[Example]] | None = None,
    ) -> None:
        """With no `stored` turns, the env's expert plays `tasks`. `questions` gives a step's grounding questions."""
        self._config, self._tasks, self._pool, self._questions = config, tasks, pool, questions
        self._stored = stored
        self._failures = 0

    async def take(self, step: int) -> list[Example]:
        turns = await self._turns(step) if self._config.sft.turns else []
        return turns + (self._questions(step) if self._questions else [])

    async def _turns(self, step: int) -> list[Example]:
        sft, seed = self._config.sft, self._config.seed
        if sft.episodes and not self._stored:
            self._stored = await self._collect(sft.episodes)
        if not self._stored:
            return await self._fresh(np.random.default_rng([seed, step]))
        return in_epochs(self._stored, step * sft.turns, sft.turns, (seed,))

    def epochs(self, steps: int) -> float | None:
        """How often that many steps go through the turns. None if each step has new ones."""
        return steps * self._config.sft.turns / len(self._stored) if self._stored else None

    def usage(self) -> None:
        """Teaching holds no desktop while it learns."""

    def state_dict(self) -> dict[str, Any]:
        """The seed and the step say everything."""
        return {}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        return

    async def _collect(self, episodes: int) -> list[Example]:
        rng, examples = np.random.default_rng(self._config.seed), []
        tasks = [self._variant(number % len(self._tasks), rng) for number in range(episodes)]
        with progress("demonstrations", episodes) as show:
            for start in range(0, episodes, _AT_ONCE):
                examples += await self._play(tasks[start : start + _AT_ONCE])
                show(min(episodes, start + _AT_ONCE), "")
        if not examples:
            raise UserError(f"The expert solved none of sft.episodes={episodes}. Try it with mode=validate.")
        return examples

    async def _fresh(self, rng: np.random.Generator) -> list[Example]:
        size, examples = self._config.sft.turns, list[Example]()
        together = 1 if self._config.env.instant else len(self._pool.desktops)
        while len(examples) < size:
            tasks = [self._variant(int(rng.integers(len(self._tasks))), rng) for _ in range(together)]
            examples += await self._play(tasks)
        return [examples[index] for index in rng.permutation(len(examples))[:size]]

    def _variant(self, index: int, rng: np.random.Generator) -> Task:
        return self._config.env.variant(self._tasks[index], int(rng.integers(2**31)), held_out=False)

    async def _play(self, tasks: list[Task]) -> list[Example]:
        episodes = await gather_or_cancel(demonstrate(task, self._pool) for task in tasks)
        self._failures = 0 if any(episodes) else self._failures + len(tasks)
        if self._failures >= _MOST_FAILURES:
            raise UserError(f"The expert failed {self._failures} episodes in a row. Try it with mode=validate.")
        return examples_of(filter(None, episodes))
