"""One step of RL: take groups from the daemon, turn rewards into advantages, and update the adapter."""

import time
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from statistics import fmean
from types import MappingProxyType

import numpy as np
from torch import Tensor

from waa_rl.algo.advantages import Floats, Rows
from waa_rl.algo.focus import Focus
from waa_rl.backends.standalone.gradients import Gradients
from waa_rl.backends.standalone.loop import Loop
from waa_rl.backends.standalone.objective import TokenBatch, clipped_loss, kl_to_reference
from waa_rl.backends.standalone.replay import Demonstrations, Replay
from waa_rl.episode import Group, Turn
from waa_rl.tracking.diagnosis import mean, rollout_metrics
from waa_rl.tracking.run_directory import Metrics


class Trainer(Loop):
    """Subclass it, override `advantages`, `loss` or `metrics`, and name the class in `backend.trainer_cls`."""

    demonstrations: Demonstrations = MappingProxyType({})
    _groups: AsyncGenerator[Group, None]
    _replay: Replay

    def advantages(self, group: Group, rows: Rows) -> Floats:
        """One number for each of `group.turns`. Called only for groups of two or more episodes."""
        return self.config.algo.advantages(rows)

    def loss(self, batch: TokenBatch) -> Tensor:
        """One loss for each token. The trainer weights them by capped importance, and takes the step's mean."""
        algo = self.config.algo
        loss = clipped_loss(batch, algo.clip_low, algo.clip_high)
        return loss + algo.kl_coef * kl_to_reference(batch) if algo.kl_coef else loss

    def metrics(self, groups: Sequence[Group]) -> Metrics:
        """What to log about the groups of one update, as they were played: without replayed episodes."""
        return rollout_metrics(groups)

    async def run(self) -> None:
        self.daemon.focus = Focus(self.state.spread, self.state.failed)
        self._replay = Replay(self.daemon, self.policy, self._directory.path, self.state, self.demonstrations)
        self._groups = self.daemon.stream(self.state.step * self.config.trainer.tasks_per_step)
        async with aclosing(self._groups):
            await super().run()

    def _save(self) -> None:
        super()._save()
        self._replay.tidy()

    async def _step(self) -> None:
        self.state.stop_if_flat(self.config.trainer)
        started = time.monotonic()
        groups = [await anext(self._groups) for _ in range(self.config.trainer.tasks_per_step)]
        timings = {"time/rollout": time.monotonic() - started, **self.state.spend(self.daemon.pool.usage())}
        rescued = [await self._replay.rescue(group) for group in groups]
        await self.daemon.sampler.model.aside(lambda: self._learn(groups, rescued, timings))

    def _learn(self, played: list[Group], groups: list[Group], timings: Metrics) -> None:
        started, state = time.monotonic(), self.state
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
        row = self.metrics(played) | {
            "train/replayed": sum(episode.replayed for group in groups for episode in group.episodes),
            "train/staleness": mean([state.step - t.reply.policy_version for group in played for t in group.turns]),
            "train/state_grouped": mean(shared),
            "train/advantage_abs": mean([abs(value) for value in values]),
            **self.update(turns, values),
        }
        self._recorder.training(state.step + 1, groups, advantages)
        state.count(played)
        self._replay.remember(played)
        for group in groups if self.config.curriculum.focus else ():
            self.daemon.focus.note(group)
        self._advance(row | timings | {"time/update": time.monotonic() - started})
        state.watch_flat(groups, self.config.trainer)

    def update(self, turns: Sequence[Turn], advantages: Sequence[float]) -> Metrics:
        """Make the sampled tokens of each turn more or less likely, as its advantage says."""
        all_count = self._reference or type(self).loss is not Trainer.loss
        scored = [(turn, value) for turn, value in zip(turns, advantages, strict=True) if value or all_count]
        if not scored:
            return {"train/grad_norm": 0.0}
        model, tokens = self.daemon.sampler.model, sum(len(turn.reply.token_ids) for turn in turns)
        gradients = Gradients(self.policy, model, self.config.algo, self._reference, scored)
        epochs = [
            gradients.accumulate(self.loss, tokens) | model.call(self._optimise)
            for _ in range(self.config.trainer.epochs)
        ]
        return {key: fmean(e[key] or 0.0 for e in epochs) for key, value in epochs[0].items() if value is not None}
