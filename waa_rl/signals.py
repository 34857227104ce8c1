"""Ctrl-C and SIGTERM, which both mean: stop, and lose nothing."""

import asyncio
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager


@contextmanager
def _on_stop(handler: Callable[[], None]) -> Iterator[None]:
    main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if main else ()
    before = {number: signal.signal(number, lambda *_: handler()) for number in numbers}
    try:
        yield
    finally:
        for number, previous in before.items():
            signal.signal(number, previous)


def _interrupt() -> None:
    raise KeyboardInterrupt


def interruptible() -> AbstractContextManager[None]:
    """Either signal raises KeyboardInterrupt."""
    return _on_stop(_interrupt)


def cancel_on_signal() -> AbstractContextManager[None]:
    """The first signal cancels this task at its next await, so never inside an update. The second interrupts."""
    task, loop = asyncio.current_task(), asyncio.get_running_loop()
    assert task is not None
    asked = False

    def handle() -> None:
        nonlocal asked
        if asked:
            _interrupt()
        asked = True
        loop.call_soon_threadsafe(task.cancel)

    return _on_stop(handle)
