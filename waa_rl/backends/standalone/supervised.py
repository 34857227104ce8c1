"""One step of supervised training, with the prompts that RL will show."""

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence

import torch
from torch.nn.utils.rnn import pad_sequence

from waa_rl.backends.standalone.base import BaseTrainer
from waa_rl.data.examples import Example
from waa_rl.episode import Turn
from waa_rl.tracking.run import Update
from waa_rl.tracking.run_directory import Metrics


class SupervisedTrainer(BaseTrainer[Sequence[Example]]):
    async def learn(self, batch: Sequence[Example]) -> Update:
        started = time.monotonic()
        if self.config.env.instant:
            self.agent.clear_cache()  # a resumed run has none, and must give the same numbers
        metrics = await self.agent.executor.run(lambda: self._update(batch))
        self._advance()
        return Update(metrics | {"time/update": time.monotonic() - started}, [one.episode.task for one in batch])

    def _update(self, batch: Sequence[Example]) -> Metrics:
        policy, turns = self.policy, [self.agent.imitate(one.episode, one.number) for one in batch]
        queries = [turn.query for turn in turns]
        replies = [turn.reply.token_ids for turn in turns]
        targets = list(map(self._targets, batch, turns))
        tokens, total = sum(map(len, replies)), 0.0
        with policy.training():
            for rows in policy.runner.passes(queries, replies):
                wanted = [target for row in rows for target in targets[row]]
                ids, chances = _padded(wanted)
                logprobs = policy.logprobs_of(ids, [queries[row] for row in rows], [replies[row] for row in rows], 1.0)
                loss = -(chances.to(logprobs.device) * logprobs).sum() / tokens
                loss.backward()  # type: ignore[no-untyped-call]
                total += loss.item()
        return {"train/loss": total, **self._optimise()}

    def _targets(self, example: Example, turn: Turn) -> list[dict[int, float]]:
        options: dict[tuple[int, ...], float] = defaultdict(float)
        for action, chance in (example.options or {}).items():
            _, taught = self.agent.builder.demonstrated(action, turn.observation.size)
            options[self.policy.tokens_of(taught)] += chance
        return next_tokens(turn.reply.token_ids, options or {turn.reply.token_ids: 1.0})


def next_tokens(reply: Sequence[int], options: Mapping[tuple[int, ...], float]) -> list[dict[int, float]]:
    """At each token of `reply`, how the right replies that have agreed with it so far go on.

    One pass thus teaches them all: a digit beside the drawn one is nearly as right, and is not taught as wrong.
    """
    targets = []
    for place, token in enumerate(reply):
        target, total = defaultdict[int, float](float), sum(options.values())
        for option, chance in options.items():
            target[option[place]] += chance / total
        targets.append(dict(target))
        options = {option: chance for option, chance in options.items() if option[place] == token}
    return targets


def _padded(targets: Sequence[Mapping[int, float]]) -> tuple[torch.Tensor, torch.Tensor]:
    """Ids and chances. The padding repeats a row's last token, as another could be banned, and 0 times -inf is NaN."""
    width = max(map(len, targets))
    ids = [[*target, *[[*target][-1]] * (width - len(target))] for target in targets]
    return torch.tensor(ids), pad_sequence([torch.tensor([*target.values()]) for target in targets], batch_first=True)
