"""The rollout daemon: plays episodes on the pool's desktops and streams finished groups."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Coroutine, Iterable, Sequence
from typing import Any, TypeVar

from waa_rl.algo import schedule
from waa_rl.algo.focus import Focus
from waa_rl.backends.standalone.sampler import Sampler, settle
from waa_rl.config.schema import Config
from waa_rl.envs import TaskSet
from waa_rl.envs.pool import Pool
from waa_rl.episode import Episode, Fault, Group, Task
from waa_rl.policy.policy import Policy, Seed
from waa_rl.policy.runner import Query

log = logging.getLogger(__name__)

T = TypeVar("T")

_NEWSWORTHY_SECONDS = 20  # with episodes this slow, the progress bar stands still for minutes


async def _cancel(tasks: Sequence[asyncio.Task[Any]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


async def _all(work: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """Like `gather`, but the first error ends the rest, which frees their desktops."""
    tasks = [asyncio.create_task(item) for item in work]
    try:
        return await asyncio.gather(*tasks)
    except BaseException:
        await _cancel(tasks)
        raise


class RolloutDaemon:
    """Subclass it, override `choose_task` or `run_episode`, and name the class in `backend.daemon_cls`."""

    def __init__(self, config: Config, tasks: TaskSet, pool: Pool, policy: Policy) -> None:
        self.config = config
        self.tasks = tasks
        self.sampler = Sampler(policy, inline=config.env.instant)
        self.first_query: Query | None = None
        self.focus = Focus()
        self.pool = pool
        self._builder = policy.builder

    def choose_task(self, index: int) -> Task:
        """The task of the run's `index`-th group."""
        seed, curriculum = self.config.seed, self.config.curriculum
        if curriculum.focus:
            return schedule.task_in_focus(
                self.tasks.train, self.pool, seed, index, self.focus, revisit=curriculum.revisit, retry=curriculum.retry
            )
        return schedule.task_in_turn(self.tasks.train, self.pool, seed, index)

    async def run_episode(self, task: Task, seed: Seed, temperature: float) -> Episode:
        """Lease a desktop, play and score. Raises Fault if there is no true reward."""
        async with self.pool.lease(task) as slot:
            session = slot.session(task, self._builder)
            await session.start()
            while True:
                query = Query(session.prompt, session.observation)
                self.first_query = self.first_query or query
                reply = await self.sampler.sample(query, (*seed, len(session.turns)), temperature)
                if episode := await session.advance(reply):
                    break
            slot.accept(episode)
        if episode.seconds > _NEWSWORTHY_SECONDS:
            log.info("%s on %s: reward %g in %d turns.", task.id, episode.desktop, episode.reward, len(episode.turns))
        return episode

    async def _run_group(self, task: Task, size: int, seed: Seed, temperature: float) -> Group:
        faults: list[Fault] = []

        async def attempt(member: int) -> Episode | None:
            for retry in range(self.config.env.retries + 1):
                try:
                    return await self.run_episode(task, (*seed, member, retry), temperature)
                except Fault as fault:
                    faults.append(fault.with_traceback(None))
                    if fault.desktop:
                        log.warning("Fault on %s in %s (%s)", fault.desktop, task.id, fault)
                    if not self.pool.usable(task):
                        break
            return None

        episodes = await _all(attempt(member) for member in range(size))
        return Group(task, tuple(episode for episode in episodes if episode), tuple(faults))

    async def training_group(self, index: int) -> Group:
        config = self.config
        task = schedule.training_variant(config.env, self.choose_task(index), config.seed, index)
        seed = config.seed, schedule.TRAIN, index
        return await self._run_group(task, config.algo.group_size, seed, config.policy.temperature)

    async def stream(self, first_index: int) -> AsyncGenerator[Group, None]:
        """The rest of the run's groups, in order, so that quick episodes are not favoured.

        Asking for a step's first group says that the steps before it have been learnt. Groups of up to
        `trainer.max_staleness` later steps are begun ahead, each only when a desktop would otherwise stand idle.
        """
        trainer = self.config.trainer
        size, end = trainer.tasks_per_step, trainer.steps * trainer.tasks_per_step
        running: dict[int, asyncio.Task[Group]] = {}
        begun = first_index

        def begin() -> None:
            nonlocal begun
            running[begun] = asyncio.create_task(self.training_group(begun))
            begun += 1

        async def run_ahead(until: int) -> None:
            while begun < until:
                await settle()  # so that the episodes just begun are in the pool's queue
                if self.pool.has_room.is_set():
                    begin()
                else:
                    await self.pool.has_room.wait()

        ahead = asyncio.create_task(run_ahead(0))
        try:
            for start in range(first_index, end, size):
                ahead.cancel()
                while begun < start + size:
                    begin()
                ahead = asyncio.create_task(run_ahead(min(end, start + size * (1 + trainer.max_staleness))))
                for group in await asyncio.gather(*(running[index] for index in range(start, start + size))):
                    yield group
                for index in range(start, start + size):
                    del running[index]
        finally:
            await _cancel([ahead, *running.values()])

    async def evaluate(self, tasks: Sequence[Task]) -> list[Group]:
        """`trainer.eval_episodes` episodes, dealt to the tasks in turn, on the same layouts every time."""
        trainer, work = self.config.trainer, []
        for index in range(trainer.eval_episodes):
            task = schedule.evaluation_variant(self.config.env, tasks, index)
            work.append(self._run_group(task, 1, (self.config.seed, schedule.EVAL, index), trainer.eval_temperature))
        return await _all(work)
