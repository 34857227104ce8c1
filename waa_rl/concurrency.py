"""What the event loop lacks: groups of tasks that end together, and work that a cancellation must not cut short."""

import asyncio
from collections.abc import Callable, Coroutine, Iterable, Sequence
from typing import Any, TypeVar

T = TypeVar("T")

_ROUNDS = 4


async def yield_to_others() -> None:
    """A few rounds of the event loop: enough for a new episode, or a freed desktop, to get to its next wait."""
    for _ in range(_ROUNDS):
        await asyncio.sleep(0)


async def cancel_all(tasks: Sequence[asyncio.Task[Any]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


async def gather_or_cancel(work: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """Like `gather`, but the first error ends the rest, which frees their desktops."""
    tasks = [asyncio.create_task(item) for item in work]
    try:
        return await asyncio.gather(*tasks)
    except BaseException:
        await cancel_all(tasks)
        raise


async def uninterrupted(work: Coroutine[Any, Any, T]) -> T:
    """If the caller is cancelled, that takes effect once `work` has ended."""
    running = asyncio.create_task(work)
    try:
        return await asyncio.shield(running)
    except asyncio.CancelledError:
        await running
        raise


async def off_loop(work: Callable[[], T], *, inline: bool) -> T:
    """Do blocking work while the episodes go on. `inline` keeps the order of events fixed, for an exact run."""
    return work() if inline else await uninterrupted(asyncio.to_thread(work))
