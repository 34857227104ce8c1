"""A claim on a desktop that holds across the processes of a host, and ends with its holder."""

import fcntl
import hashlib
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from waa_rl.errors import UserError


def lease_folder() -> Path:
    # Not under TMPDIR or the home folder: schedulers give each job its own, and jobs must meet here.
    return Path(os.environ.get("WAA_RL_LEASES") or "/tmp/waa_rl-leases")


class _Flock:
    """A kernel lock on a file that any user can open. It is never unlinked, which would split its holders."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._descriptor: int | None = None

    def take(self) -> bool:
        if self._descriptor is None:
            descriptor = self._open()
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                os.close(descriptor)
                return False
            self._descriptor = descriptor
        return True

    def _open(self) -> int:
        folder = lease_folder()
        try:
            with suppress(FileExistsError):
                folder.mkdir(parents=True)
                folder.chmod(0o1777)
            with suppress(FileExistsError):
                (folder / self._name).touch(exist_ok=False)
                (folder / self._name).chmod(0o644)
            return os.open(folder / self._name, os.O_RDONLY | os.O_NOFOLLOW)
        except OSError as error:
            raise UserError(
                f"Cannot use the lease folder {folder}: {error.strerror}. "
                "Set WAA_RL_LEASES to a folder that every job on this host can write to."
            ) from error

    def drop(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None


class Lease:
    """Never blocks. A process that is refused keeps its place, so that the holder cannot starve it."""

    def __init__(self, keys: Sequence[str]) -> None:
        names = sorted({hashlib.sha256(key.encode()).hexdigest()[:24] for key in keys})
        self._locks = [_Flock(f"{name}.lock") for name in names]
        self._places = [_Flock(f"{name}.next") for name in names[:1]]

    def try_acquire(self) -> bool:
        if not all(place.take() for place in self._places):
            return False
        if not all(lock.take() for lock in self._locks):
            self.release()
            return False
        self.stop_waiting()
        return True

    def stop_waiting(self) -> None:
        for place in self._places:
            place.drop()

    def release(self) -> None:
        for lock in self._locks:
            lock.drop()
