"""Gathers the requests of concurrent episodes into batches for the policy."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

from waa_rl.episode import Reply
from waa_rl.policy.policy import Policy, Seed
from waa_rl.policy.runner import Query

T = TypeVar("T")

_QUIET_ROUNDS = 4  # of the event loop: enough for a freed desktop to start its next episode


class Sampler:
    def __init__(self, policy: Policy, *, inline: bool) -> None:
        """`inline` runs the model on the event loop, which fixes the batches and so makes a run exact."""
        self._policy = policy
        self._inline = inline
        self._pending: list[tuple[Query, Seed, float, asyncio.Future[Reply]]] = []
        self._worker: asyncio.Task[None] | None = None
        self._model = asyncio.Lock()

    async def use_model(self, work: Callable[[], T]) -> T:
        """Run `work` alone on the model, and to its end even if the caller is cancelled."""
        async with self._model:
            if self._inline:
                return work()
            running = asyncio.ensure_future(asyncio.to_thread(work))
            try:
                return await asyncio.shield(running)
            except asyncio.CancelledError:
                await running
                raise

    async def sample(self, query: Query, seed: Seed, temperature: float) -> Reply:
        future: asyncio.Future[Reply] = asyncio.get_running_loop().create_future()
        self._pending.append((query, seed, temperature, future))
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        return await future

    async def _work(self) -> None:
        while self._pending:
            count = 0
            while count != len(self._pending):
                count = len(self._pending)
                for _ in range(_QUIET_ROUNDS):
                    await asyncio.sleep(0)
            await self._answer(self._pending[0][2])

    async def _answer(self, temperature: float) -> None:
        batch = [request for request in self._pending if request[2] == temperature and not request[3].done()]
        self._pending = [request for request in self._pending if request[2] != temperature]
        queries, seeds = [request[0] for request in batch], [request[1] for request in batch]
        try:
            replies = await self.use_model(lambda: self._policy.sample(queries, seeds, temperature))
        except Exception as error:
            for *_, future in batch:
                if not future.done():
                    future.set_exception(error)
        else:
            for (*_, future), reply in zip(batch, replies, strict=True):
                if not future.done():
                    future.set_result(reply)
