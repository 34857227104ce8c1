"""Ctrl-C and SIGTERM, which both mean: stop, and lose nothing."""

import asyncio
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

_SECONDS_TO_SAVE = 200  # of the 300 by which Slurm's warning precedes its time limit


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


@contextmanager
def stop_before_requeue() -> Iterator[None]:
    """submitit's handler of SIGUSR2 requeues the job and exits at once. Here the job saves first."""
    requeue, terminate = signal.getsignal(signal.SIGUSR2), signal.getsignal(signal.SIGTERM)
    hurry = threading.Timer(_SECONDS_TO_SAVE, signal.raise_signal, [signal.SIGINT])
    hurry.daemon = True

    def stop(*_: object) -> None:
        if hurry.ident is None:
            hurry.start()
            signal.signal(signal.SIGTERM, signal.SIG_IGN)  # Slurm sends that too, and it would count as a second
            signal.raise_signal(signal.SIGINT)

    signal.signal(signal.SIGUSR2, stop)
    try:
        yield
    except KeyboardInterrupt:
        if hurry.ident is not None and callable(requeue):
            hurry.cancel()
            signal.signal(signal.SIGTERM, signal.SIG_IGN)  # which Slurm sends as soon as it is asked to requeue
            requeue(signal.SIGUSR2, None)
        raise
    finally:
        hurry.cancel()
        signal.signal(signal.SIGUSR2, requeue)
        signal.signal(signal.SIGTERM, terminate)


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
