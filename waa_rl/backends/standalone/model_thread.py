"""Sharing one model between the episodes that sample from it and the trainer that updates it."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")


class ModelThread:
    def __init__(self, *, inline: bool) -> None:
        """`inline` does everything on the event loop, which fixes the batches and so makes a run exact."""
        self._queue = None if inline else ThreadPoolExecutor(1, "model")

    def call(self, work: Callable[[], T]) -> T:
        """Run `work` alone on the model, after what was asked for earlier. It blocks: use it from `aside`."""
        return self._queue.submit(work).result() if self._queue else work()

    async def aside(self, work: Callable[[], T]) -> T:
        """Run `work` while the episodes go on, and to its end even if the caller is cancelled."""
        if self._queue is None:
            return work()
        running = asyncio.ensure_future(asyncio.to_thread(work))
        try:
            return await asyncio.shield(running)
        except asyncio.CancelledError:
            await running
            raise
