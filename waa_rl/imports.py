"""Making many objects that all last, as importing torch does, without the garbage collector's help."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def lasting_objects() -> Iterator[None]:
    """Sweeping them again and again would take up to a third of the time to start and exit."""
    if "torch" in sys.modules or not gc.isenabled():  # freezing again would keep an earlier job's model for good
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
