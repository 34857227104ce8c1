"""One step of RL: take groups from the daemon, turn rewards into advantages, and update the adapter."""

import time
from collections import Counter
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from statistics import fmean

import numpy as np
import torch
from torch import Tensor

from waa_rl.algo.advantages import Floats, Rows
from waa_rl.backends.standalone.loop import Loop
from waa_rl.backends.standalone.objective import TokenBatch, clipped_loss, kl_to_reference
from waa_rl.episode import Group, Turn
from waa_rl.policy.runner import Query
from waa_rl.tracking.diagnosis import mean, rollout_metrics
from waa_rl.tracking.run_directory import Metrics


class Trainer(Loop):
    """Subclass it, override `advantages`, `loss` or `metrics`, and name the class in `backend.trainer_cls`."""

    _groups: AsyncGenerator[Group, None]

    def advantages(self, group: Group, rows: Rows) -> Floats:
        """One number for each of `group.turns`. Called only for groups of two or more scored episodes."""
        return self.config.algo.advantages(rows)

    def loss(self, batch: TokenBatch) -> Tensor:
        """One loss for each token. The trainer divides their sum by the number of tokens in the step."""
        algo = self.config.algo
        loss = clipped_loss(batch, algo.clip_low, algo.clip_high)
        return loss + algo.kl_coef * kl_to_reference(batch) if algo.kl_coef else loss

    def metrics(self, groups: Sequence[Group]) -> Metrics:
        """What to log about the groups of one update."""
        return rollout_metrics(groups)

    async def run(self) -> None:
        self._groups = self.daemon.stream(self.state.step * self.config.trainer.tasks_per_step)
        async with aclosing(self._groups):
            await super().run()

    async def _step(self) -> None:
        self.state.stop_if_flat(self.config.trainer)
        started = time.monotonic()
        groups = [await anext(self._groups) for _ in range(self.config.trainer.tasks_per_step)]
        waited = time.monotonic() - started
        await self.daemon.sampler.use_model(lambda: self._learn(groups, waited))

    def _learn(self, groups: list[Group], waited: float) -> None:
        started = time.monotonic()
        advantages, turns, values, shared = [], [], [], []
        for group in groups:
            if len(group.episodes) < 2:  # a lone survivor of faults has nothing to be compared with
                advantages.append(np.zeros(len(group.turns)))
                continue
            rows = Rows.of(group)
            advantages.append(np.asarray(self.advantages(group, rows), dtype=np.float64))
            turns += group.turns
            values += advantages[-1].tolist()
            shared += rows.shares_state().tolist()
        row = self.metrics(groups) | {
            "train/state_grouped": mean(shared),
            "train/advantage_abs": mean([abs(value) for value in values]),
            **self.update(turns, values),
        }
        limit = self.config.record.groups_per_step
        recorded = [n for n, group in enumerate(groups) if limit is None or n < limit or group.faults]
        step = self.state.step + 1
        self._episodes.record(step, "train", [groups[n] for n in recorded], [advantages[n] for n in recorded])
        self.state.count(groups)
        self._advance(row | {"time/rollout": waited, "time/update": time.monotonic() - started})
        self.state.watch_flat(groups, self.config.trainer)

    def update(self, turns: Sequence[Turn], advantages: Sequence[float]) -> Metrics:
        """Make the sampled tokens of each turn more or less likely, as its advantage says."""
        tokens = sum(len(turn.reply.token_ids) for turn in turns)
        # Turns that saw and said the same thing share one pass through the model.
        alike: dict[object, list[tuple[Turn, float]]] = {}
        for turn, advantage in zip(turns, advantages, strict=True):
            if advantage or self._reference or type(self).loss is not Trainer.loss:
                key = Query(turn.prompt, turn.observation).key, turn.reply.token_ids
                alike.setdefault(key, []).append((turn, advantage))
        if not alike:
            return {"train/grad_norm": 0.0}
        epochs = [self._epoch(list(alike.values()), tokens) for _ in range(self.config.trainer.epochs)]
        averaged: Metrics = {key: fmean(epoch[key] or 0.0 for epoch in epochs) for key in epochs[0]}
        return averaged | {"train/logprob_gap": epochs[0]["train/logprob_gap"]}

    def _epoch(self, rows: list[list[tuple[Turn, float]]], tokens: int) -> Metrics:
        policy, algo, temperature = self.policy, self.config.algo, self.config.policy.temperature
        queries = [Query(row[0][0].prompt, row[0][0].observation) for row in rows]
        replies = [row[0][0].reply.token_ids for row in rows]
        sums: dict[str, float] = Counter()  # type: ignore[assignment]
        for part in policy.batches(queries, list(map(len, replies)), policy.hardware.micro_batch_tokens):
            reference = None
            if self._reference:
                with policy.with_weights(self._reference):
                    reference = policy.logprobs(queries[part], replies[part], temperature)
            with policy.training():
                batch = _token_batch(rows[part], policy.logprobs(queries[part], replies[part], temperature), reference)
                loss = self.loss(batch).sum() / tokens
                loss.backward()  # type: ignore[no-untyped-call]
            with torch.no_grad():
                sums["loss"] += loss.item()
                sums["scored"] += len(batch.logprobs)
                sums["gap"] += (batch.logprobs - batch.sampled_logprobs).abs().sum().item()
                sums["clipped"] += ((batch.ratio < 1 - algo.clip_low) | (batch.ratio > 1 + algo.clip_high)).sum().item()
                sums["kl"] += kl_to_reference(batch).sum().item() if self._reference else 0
        return {
            "train/loss": sums["loss"],
            "train/logprob_gap": sums["gap"] / sums["scored"],
            "train/clipped": sums["clipped"] / sums["scored"],
            **({"train/kl": sums["kl"] / sums["scored"]} if self._reference else {}),
            **self._optimise(),
        }


def _token_batch(rows: list[list[tuple[Turn, float]]], logprobs: Tensor, reference: Tensor | None) -> TokenBatch:
    """Spread the log-probabilities of distinct rows over the tokens of every turn that shares them."""
    entries = [
        (number, place, sampled, advantage)
        for number, row in enumerate(rows)
        for turn, advantage in row
        for place, sampled in enumerate(turn.reply.logprobs)
    ]
    numbers, places, sampled, advantages = (
        torch.tensor(column, device=logprobs.device) for column in zip(*entries, strict=True)
    )
    flat = numbers * logprobs.shape[1] + places  # index_select sums gradients in a fixed order; indexing may not
    chosen_reference = None if reference is None else reference.flatten()[flat]
    return TokenBatch(logprobs.flatten().index_select(0, flat), sampled, advantages, chosen_reference)
