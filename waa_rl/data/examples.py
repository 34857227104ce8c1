"""Choosing the turns of each supervised step. The same seed and step always give the same turns."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from waa_rl.actions.types import Action
from waa_rl.concurrency import gather_or_cancel
from waa_rl.config.schema import Config
from waa_rl.console import progress
from waa_rl.data.demonstrations import Dataset
from waa_rl.data.lazy import Mapped
from waa_rl.envs.pool import Pool
from waa_rl.episode import Episode, Seed, Task, Turn
from waa_rl.errors import UserError
from waa_rl.rollout.groups import demonstrate

T = TypeVar("T")
Shares = NDArray[np.float64]

_MAX_FAILURES_IN_A_ROW = 100
_EPISODES_AT_ONCE = 100
_KEPT_PHRASINGS = 4096
_PHRASING = 3  # Its random stream differs from those that order the turns.


class Example(NamedTuple):
    """One turn to imitate, given by its episode and its index in that episode."""

    episode: Episode
    number: int
    options: Mapping[Action, float] | None = None
    """The probability of each action, if several are right. The turn's own action is one of them."""


def in_epochs(items: Sequence[T], first: int, count: int, seed: Seed, shares: Shares | None = None) -> list[T]:
    """Take `count` items, from index `first`, of an endless series that shuffles `items` anew in each epoch.

    With `shares`, each item fills its share of an epoch, rounded up or down at random.
    """

    def order(epoch: int) -> NDArray[np.int64]:
        rng, size = np.random.default_rng([*seed, epoch]), len(items)
        if shares is None:
            return rng.permutation(size)
        return rng.permutation(np.searchsorted(shares.cumsum()[:-1], (np.arange(size) + rng.random()) / size))

    positions = [divmod(index, len(items)) for index in range(first, first + count)]
    orders = {epoch: order(epoch) for epoch in dict(positions)}
    return [items[orders[epoch][offset]] for epoch, offset in positions]


def balanced_shares(examples: Iterable[Example]) -> Shares:
    """Give an action that is shown n times the weight of √n turns.

    Most turns of a long route are the same few clicks. The rare ones, which make the change, would be drowned out.
    """

    def what_it_does(turn: Turn) -> object:
        """A click on a named target is the same wherever that target lies."""
        return (type(turn.action), *turn.reply.places) if turn.reply.places else turn.action

    actions = [what_it_does(one.episode.turns[one.number]) for one in examples]
    counts = Counter(actions)
    weights: Shares = np.array([counts[action] for action in actions]) ** -0.5
    return weights / float(weights.sum())


def examples_of(episodes: Iterable[Episode]) -> list[Example]:
    """List the teachable turns. An invalid turn is not taught, but still appears in later prompts."""
    return [Example(one, number) for one in episodes for number, turn in enumerate(one.turns) if turn.teachable]


def examples_at(dataset: Dataset, indices: Sequence[int]) -> Sequence[Example]:
    """Select turns by their indices in `dataset.turns`. Each is read from disk only when it is accessed."""
    episodes, numbers = dataset.turns
    return Mapped(lambda index: Example(dataset[episodes[index]], numbers[index]), indices)


class ExampleLoader:
    def __init__(
        self,
        config: Config,
        tasks: Sequence[Task],
        pool: Pool,
        stored: Sequence[Example],
        additions: Sequence[Callable[[int], list[Example]]] = (),
    ) -> None:
        """With no `stored` turns, the env's expert plays `tasks`. Each of `additions` gives more turns for a step."""
        self._config, self._tasks, self._pool, self._additions = config, tasks, pool, additions
        self._stored = stored
        self._phrasings = lru_cache(_KEPT_PHRASINGS)(config.env.phrasings)
        self._failures = 0

    async def take(self, step: int) -> list[Example]:
        turns = await self._turns(step) if self._config.sft.turns else []
        turns += [turn for addition in self._additions for turn in addition(step)]
        if not self._config.sft.rephrase:
            return turns
        rng = np.random.default_rng([self._config.seed, _PHRASING, step])
        return [self._rephrased(turn, rng) for turn in turns]

    def _rephrased(self, example: Example, rng: np.random.Generator) -> Example:
        """The same actions solve every phrasing of a variant, so one episode can teach them all."""
        task = example.episode.task
        phrasings = self._phrasings(task)
        task = replace(task, instruction=phrasings[rng.integers(len(phrasings))])
        return example._replace(episode=replace(example.episode, task=task))

    async def _turns(self, step: int) -> list[Example]:
        sft, seed = self._config.sft, self._config.seed
        if sft.episodes and not self._stored:
            self._stored = await self._collect(sft.episodes)
        if not self._stored:
            return await self._fresh(np.random.default_rng([seed, step]))
        return in_epochs(self._stored, step * sft.turns, sft.turns, (seed,), self._shares)

    @cached_property
    def _shares(self) -> Shares | None:
        return balanced_shares(self._stored) if self._config.sft.balance else None

    def epochs(self, steps: int) -> float | None:
        """Count the passes over the stored turns in that many steps. Return None if each step has new turns."""
        return steps * self._config.sft.turns / len(self._stored) if self._stored else None

    def usage(self) -> None:
        """Report nothing, because supervised training holds no desktop during an update."""

    def state_dict(self) -> dict[str, Any]:
        """Save nothing, because the seed and the step determine the examples."""
        return {}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        return

    async def _collect(self, episodes: int) -> list[Example]:
        rng = np.random.default_rng(self._config.seed)
        examples = []
        tasks = [self._variant(number % len(self._tasks), rng) for number in range(episodes)]
        with progress("demonstrations", episodes) as show:
            for start in range(0, episodes, _EPISODES_AT_ONCE):
                examples += await self._play(tasks[start : start + _EPISODES_AT_ONCE])
                show(min(episodes, start + _EPISODES_AT_ONCE), "")
        if not examples:
            raise UserError(f"The expert solved none of sft.episodes={episodes}. Try it with mode=validate.")
        return examples

    async def _fresh(self, rng: np.random.Generator) -> list[Example]:
        size = self._config.sft.turns
        examples: list[Example] = []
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
        if self._failures >= _MAX_FAILURES_IN_A_ROW:
            raise UserError(f"The expert failed {self._failures} episodes in a row. Try it with mode=validate.")
        return examples_of(filter(None, episodes))
