"""Programs whose source is sent to the guest. Each is ASCII, and needs only Python 3.9's standard library."""

import inspect
import re
from importlib import import_module
from types import ModuleType

_SIBLING = re.compile(rf"^from ({re.escape(__name__)}\.\w+) import .*$", re.MULTILINE)


def source_of(module: ModuleType) -> str:
    """The module's source, with that of each sibling in place of the line that imports from it."""
    return _SIBLING.sub(lambda line: source_of(import_module(line[1])), inspect.getsource(module))
