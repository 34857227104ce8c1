"""How much of their time the desktops spend working."""

import time
from dataclasses import dataclass


@dataclass(frozen=True)
class Usage:
    """In seconds, summed over the desktops."""

    busy: float
    held: float
    controls: float
    """The part of `busy` that went on control episodes."""


class Meter:
    """Runs inside `with`: while a desktop sets up, acts or scores, and not while it waits for the model."""

    def __init__(self) -> None:
        self._seconds = 0.0
        self._since: float | None = None

    def __enter__(self) -> None:
        self._since = time.monotonic()

    def __exit__(self, *_: object) -> None:
        self._seconds, self._since = self.read(), None

    def read(self) -> float:
        """The seconds that it has run since the last reading."""
        seconds, self._seconds = self._seconds, 0.0
        if self._since is not None:
            before, self._since = self._since, time.monotonic()
            seconds += self._since - before
        return seconds
