"""The training loop, for RL and for supervised training."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Protocol, TypeVar

from waa_rl.backends.standalone.base import BaseTrainer
from waa_rl.concurrency import off_loop, uninterrupted
from waa_rl.envs.pool import Usage
from waa_rl.errors import UserError
from waa_rl.rollout.daemon import RolloutDaemon
from waa_rl.signals import cancel_on_signal
from waa_rl.tracking.evaluation import PURPOSES
from waa_rl.tracking.run import Run, Stateful
from waa_rl.tracking.run_directory import Metrics

Batch = TypeVar("Batch")
Batch_co = TypeVar("Batch_co", covariant=True)


class Source(Stateful, Protocol[Batch_co]):
    """Of batches: the rollout daemon's groups, or demonstrated turns."""

    async def take(self, step: int) -> Batch_co: ...

    def usage(self) -> Usage | None: ...


async def train(
    run: Run,
    source: Source[Batch],
    trainer: BaseTrainer[Batch],
    rollouts: RolloutDaemon,
    measures: Callable[[], Awaitable[Metrics]] | None = None,
) -> None:
    """`measures` takes whatever further ones are due after a step."""
    in_background = partial(off_loop, inline=run.config.env.instant)

    async def learn(batch: Batch) -> None:
        update = await trainer.learn(batch)
        await in_background(lambda: run.record(update, source.usage()))

    async def end_step() -> None:
        if run.due("save"):  # first, as an evaluation can take hours
            await in_background(lambda: run.save(trainer, source))
        for purpose in filter(run.due, PURPOSES):
            await rollouts.evaluate(evaluation := run.evaluation(purpose))
            run.record_evaluation(evaluation)
        run.end_step(await measures() if measures else None)

    with cancel_on_signal(), run.training(trainer, source):
        try:
            if run.due("end"):  # the evaluation before training, or a step that was stopped after its checkpoint
                await end_step()
                run.save(trainer, source)
            for step in run.steps():
                await uninterrupted(learn(await source.take(step)))
                await end_step()
        except (asyncio.CancelledError, UserError):
            if run.started and trainer.policy.version == run.step and not trainer.mid_step:
                run.save(trainer, source)
            raise
        finally:
            await rollouts.aclose()
