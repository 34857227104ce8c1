"""Importing torch, and other work that makes many lasting objects, without the garbage collector's help."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def heavy_imports() -> Iterator[None]:
    """They make objects that all last, and sweeping those again and again is a third of the time to start and exit."""
    if "torch" in sys.modules or not gc.isenabled():  # freezing again would keep an earlier job's model for good
        yield
        return
    with collector_paused():
        try:
            yield
        finally:
            gc.freeze()
