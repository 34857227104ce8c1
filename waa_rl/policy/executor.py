"""Sharing one model between the episodes that sample from it and the trainer that updates it."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")


class ModelExecutor:
    def __init__(self, *, inline: bool) -> None:
        """`inline` does everything on the event loop, which fixes the batches and so makes a run exact."""
        self._thread = None if inline else ThreadPoolExecutor(1, "model")

    async def run(self, work: Callable[[], T]) -> T:
        """Run `work` alone on the model, after what was asked for earlier. The desktops go on meanwhile."""
        return await asyncio.wrap_future(self._thread.submit(work)) if self._thread else work()
