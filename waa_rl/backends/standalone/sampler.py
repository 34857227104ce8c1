"""Gathers the requests of concurrent episodes into batches for the policy."""

import asyncio
from collections import defaultdict, deque
from dataclasses import dataclass

from waa_rl.backends.standalone.model_thread import ModelThread
from waa_rl.episode import Reply
from waa_rl.policy.policy import Policy, Seed
from waa_rl.policy.runner import Query

_QUIET_ROUNDS = 4


async def settle() -> None:
    """A few rounds of the event loop: enough for a new episode, or a freed desktop, to get to its next wait."""
    for _ in range(_QUIET_ROUNDS):
        await asyncio.sleep(0)


@dataclass(frozen=True)
class _Request:
    query: Query
    seed: Seed
    temperature: float
    reply: asyncio.Future[Reply]


class Sampler:
    def __init__(self, policy: Policy, *, inline: bool) -> None:
        self.model = ModelThread(inline=inline)
        self._policy = policy
        self._pending: deque[_Request] = deque()
        self._worker: asyncio.Task[None] | None = None

    async def sample(self, query: Query, seed: Seed, temperature: float) -> Reply:
        reply: asyncio.Future[Reply] = asyncio.get_running_loop().create_future()
        self._pending.append(_Request(query, seed, temperature, reply))
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        return await reply

    async def _work(self) -> None:
        while self._pending:
            count = 0
            while count != len(self._pending):
                count = len(self._pending)
                await settle()
            for request, answer in await self.model.aside(lambda: self.model.call(self._answer)):
                if request.reply.done():
                    continue
                if isinstance(answer, Exception):
                    request.reply.set_exception(answer)
                else:
                    request.reply.set_result(answer)

    def _answer(self) -> list[tuple[_Request, Reply | Exception]]:
        """Takes the requests only once it has the model, so that those made while it waited come along."""
        batches = defaultdict(list)
        while self._pending:
            if not (request := self._pending.popleft()).reply.done():
                batches[request.temperature].append(request)
        answers: list[tuple[_Request, Reply | Exception]] = []
        for temperature, batch in batches.items():
            try:
                replies = self._policy.sample([r.query for r in batch], [r.seed for r in batch], temperature)
                answers += zip(batch, replies, strict=True)
            except Exception as error:
                answers += [(request, error) for request in batch]
        return answers
