"""Helpers for asyncio: groups of tasks that end together, and work that a cancellation must not cut short."""

import asyncio
from collections.abc import Callable, Coroutine, Iterable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")

_ROUNDS = 4


async def yield_to_others() -> None:
    """Let the event loop run a few rounds, enough for a new episode or a freed desktop to reach its next wait."""
    for _ in range(_ROUNDS):
        await asyncio.sleep(0)


async def cancel_all(tasks: Sequence[asyncio.Task[Any]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


async def gather_or_cancel(work: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """Gather the results. The first error cancels the remaining work, which frees its desktops."""
    tasks = [asyncio.create_task(item) for item in work]
    try:
        return await asyncio.gather(*tasks)
    except BaseException:
        await cancel_all(tasks)
        raise


async def uninterrupted(work: Coroutine[Any, Any, T]) -> T:
    """Run `work` to its end. If the caller is cancelled, that takes effect afterwards."""
    running = asyncio.create_task(work)
    try:
        return await asyncio.shield(running)
    except asyncio.CancelledError:
        while not running.done():  # Nested groups of tasks cancel a task once for each level.
            with suppress(asyncio.CancelledError):
                await asyncio.shield(running)
        raise


async def off_loop(work: Callable[[], T], *, inline: bool) -> T:
    """Do blocking work while the episodes go on. `inline` keeps the order of events fixed, for an exact run."""
    return work() if inline else await uninterrupted(asyncio.to_thread(work))
