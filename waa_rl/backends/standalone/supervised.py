"""One step of supervised training, with the prompts that RL will show."""

import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import torch
from torch.nn.utils.rnn import pad_sequence

from waa_rl.actions.types import Action, InvalidAction, Size
from waa_rl.backends.standalone.base import BaseTrainer
from waa_rl.config.schema import Config
from waa_rl.console import progress
from waa_rl.data import validation
from waa_rl.data.examples import Example
from waa_rl.episode import Turn
from waa_rl.policy.agent import LocalAgent
from waa_rl.runs.run import Update
from waa_rl.runs.run_directory import Metrics

_WARM_UP_STEPS = 4


class _Judged(NamedTuple):
    shown: Action
    found: Action | None
    screen: Size
    loss: float
    tokens: int


class SupervisedTrainer(BaseTrainer[Sequence[Example]]):
    def __init__(
        self, config: Config, agent: LocalAgent, epochs: Callable[[int], float | None], progress: Callable[[], float]
    ) -> None:
        """`epochs` turns a number of steps into passes through the data. `progress` runs from 0 to 1."""
        super().__init__(config, agent)
        self._epochs, self._progress = epochs, progress

    async def learn(self, batch: Sequence[Example]) -> Update:
        started = time.monotonic()
        if self.config.env.instant:
            self.agent.clear_cache()  # a resumed run has none, and must give the same numbers
        metrics = await self._update(batch)
        self._advance()
        if epochs := self._epochs(self.policy.version):
            metrics["train/epoch"] = epochs
        return Update(metrics | {"time/update": time.monotonic() - started}, [one.episode.task for one in batch])

    async def validate(self, examples: Sequence[Example]) -> dict[str, Any]:
        """The loss on turns that are not taught, and how often the greedy reply is the demonstrated action."""
        size, judged = self.config.sft.batch_size, list[_Judged]()
        with progress("validation", len(examples), last_line=False) as show:
            for start in range(0, len(examples), size):
                judged += await self.agent.executor.run(partial(self._judge, list(examples[start : start + size])))
                show(len(judged), "")
        loss = sum(one.loss for one in judged) / sum(one.tokens for one in judged)
        invalid = sum(one.found is None for one in judged)
        right = [validation.agrees(one.found, one.shown, one.screen) for one in judged]
        return validation.scores([one.shown for one in judged], right, invalid, loss)

    @torch.no_grad()
    def _judge(self, batch: Sequence[Example]) -> list[_Judged]:
        policy, turns = self.policy, [self.agent.imitate(one.episode, one.number) for one in batch]
        if self.config.env.instant:
            self.agent.clear_cache()
        queries, replies = [turn.query for turn in turns], [turn.reply.token_ids for turn in turns]
        losses: dict[int, float] = {}
        for rows in policy.runner.passes(queries, replies):
            logprobs = policy.logprobs([queries[row] for row in rows], [replies[row] for row in rows], 1.0)
            losses.update(zip(rows, (-logprobs.sum(1)).tolist(), strict=True))
        unaided = [replace(query, prompt=replace(query.prompt, prefill="")) for query in queries]
        judged = []
        for row, (turn, reply) in enumerate(zip(turns, policy.sample(unaided, [(0,)] * len(turns), 0.0), strict=True)):
            found, screen = None, turn.observation.size
            screens = [one.observation for one in batch[row].episode.turns[: batch[row].number + 1]]
            with suppress(InvalidAction):
                found = self.agent.builder.parse(reply.text, screen, places=policy.places_in(reply, screens))
            assert turn.action is not None
            judged.append(_Judged(turn.action, found, screen, losses[row], len(replies[row])))
        return judged

    async def _update(self, batch: Sequence[Example]) -> Metrics:
        """The passes run one at a time, so that an episode which is played meanwhile waits for one at most."""
        policy, run = self.policy, self.agent.executor.run
        turns = await run(lambda: [self._taught(one, row) for row, one in enumerate(batch)])
        queries = [turn.query for turn in turns]
        replies = [turn.reply.token_ids for turn in turns]
        tokens, total = sum(map(len, replies)), 0.0

        def backward(rows: Sequence[int]) -> float:
            ids, chances = _padded([target for row in rows for target in self._targets(batch[row], turns[row])])
            with policy.training():
                logprobs = policy.logprobs_of(ids, [queries[row] for row in rows], [replies[row] for row in rows], 1.0)
                loss = -(chances.to(logprobs.device) * logprobs).sum() / tokens
                loss.backward()  # type: ignore[no-untyped-call]
            return loss.item()

        for rows in await run(lambda: policy.runner.passes(queries, replies)):
            total += await run(partial(backward, rows))
        return {"train/loss": total, **await run(lambda: self._optimise(self._rate_factor()))}

    def _taught(self, example: Example, row: int) -> Turn:
        turn, seed = self.agent.imitate(example.episode, example.number), (self.config.seed, self.policy.version, row)
        return (
            self.policy.renamed(turn, example.episode, seed)
            if self.config.sft.rephrase and not example.options
            else turn
        )

    def _rate_factor(self) -> float:
        """The rate rises first, because Adam's first steps move every weight by the whole rate."""
        if not self.config.sft.anneal:
            return 1.0
        return min((self.policy.version + 1) / _WARM_UP_STEPS, 1 - self._progress())

    def _targets(self, example: Example, turn: Turn) -> list[dict[int, float]]:
        options: dict[tuple[int, ...], float] = defaultdict(float)
        for action, chance in (example.options or {}).items():
            _, taught = self.agent.builder.demonstrated(action, turn.observation.size, places=turn.reply.places)
            options[self.policy.tokens_of(taught)] += chance
        return next_tokens(turn.reply.token_ids, options or {turn.reply.token_ids: 1.0})


def next_tokens(reply: Sequence[int], options: Mapping[tuple[int, ...], float]) -> list[dict[int, float]]:
    """For each position in `reply`, return the next-token distribution of the options that match it so far.

    One pass thus teaches them all: a digit beside the drawn one is nearly as right, and is not taught as wrong.
    """
    targets = []
    for position, token in enumerate(reply):
        target, total = defaultdict[int, float](float), sum(options.values())
        for option, chance in options.items():
            target[option[position]] += chance / total
        targets.append(dict(target))
        options = {option: chance for option, chance in options.items() if option[position] == token}
    return targets


def _padded(targets: Sequence[Mapping[int, float]]) -> tuple[torch.Tensor, torch.Tensor]:
    """Return padded ids and probabilities. Padding repeats a row's last id, as a banned one would give 0 * -inf."""
    width = max(map(len, targets))
    ids = [[*target, *[[*target][-1]] * (width - len(target))] for target in targets]
    return torch.tensor(ids), pad_sequence([torch.tensor([*target.values()]) for target in targets], batch_first=True)
