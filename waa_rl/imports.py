"""Importing torch and transformers without the garbage collector's help."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def heavy_imports() -> Iterator[None]:
    """They make objects that all last, and sweeping those again and again is a third of the time to start and exit."""
    if "torch" in sys.modules or not gc.isenabled():  # freezing again would keep an earlier job's model for good
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
