"""Records what episodes may have left on a desktop, in a file beside the lease that all processes share."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import BinaryIO

from pydantic import TypeAdapter

from waa_rl.envs.pool.lease import file_stem, lease_folder, open_shared
from waa_rl.errors import UserError
from waa_rl.files import check_format

FORMAT = 1


@dataclass
class History:
    """What has happened to a desktop since its last restore. Each run's own settings decide what to do about it.

    The defaults describe a desktop of which nothing is known.
    """

    used: bool = True
    paid: bool = True
    """An episode earned something, or may have done the work without being scored for it."""
    needs_restore: bool = True
    """An episode may have left something that a reset does not undo."""
    restoring: bool = False
    """A restore began and did not end."""
    suspects: set[str] = field(default_factory=set)
    """The tasks that have paid, or may have been done, since a control episode last showed them clean."""
    idle_scores: dict[str, tuple[str, float]] = field(default_factory=dict)
    """Each task's fingerprint and the lowest score of its control episodes. A restore keeps these."""


_HISTORY = TypeAdapter(History)


class Ledger:
    """Loads and saves a desktop's history while its lease is held. Without lease keys, it is kept in memory."""

    def __init__(self, keys: Sequence[str]) -> None:
        self.history = History()
        self._name = f"{file_stem(keys[0])}.json" if keys else None

    def load(self) -> bool:
        """Read the history, and return False if it is missing or damaged."""
        if self._name is None:
            return True
        with self._opened(self._name) as file:
            try:
                stored = json.loads(file.read())
                self.history = _HISTORY.validate_python(stored)
            except ValueError:
                self.history = History()
                return False
        check_format(stored.get("format"), FORMAT, lease_folder() / self._name)
        return True

    def save(self) -> None:
        if self._name is None:
            return
        data = json.dumps({"format": FORMAT, **_HISTORY.dump_python(self.history, mode="json")}).encode()
        # Write in place, as one user cannot replace another's file here, and at once, so a kill cannot tear it.
        with self._opened(self._name) as file:
            file.write(data.ljust(os.fstat(file.fileno()).st_size))
            file.flush()
            os.fsync(file.fileno())

    @contextmanager
    def _opened(self, name: str) -> Iterator[BinaryIO]:
        try:
            with os.fdopen(open_shared(name, writable=True), "r+b") as file:
                yield file
        except OSError as error:
            raise UserError(
                f"Cannot keep a desktop's history in {lease_folder() / name}: {error.strerror}. "
                "Make room there, or set WAA_RL_LEASES to another folder for every job on this host."
            ) from error
