"""The snapshot that a VM's scorer keeps, and whether going back to it is quicker than a clean-up."""

import logging
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from statistics import fmean
from typing import Any

from waa_rl.envs.waa.http import Server
from waa_rl.episode import Fault
from waa_rl.errors import warn_once

log = logging.getLogger(__name__)

_MAX_CLEAN_UPS = 7  # in a row. A clean-up undoes no setting, so stray clicks would change the desktop over a night.
_TIMES_KEPT = 16


def state_in(probe: dict[str, Any]) -> dict[str, Any]:
    """What a scorer's probe says of its snapshot, or nothing if it keeps none."""
    state = probe.get("snapshot")
    return state if isinstance(state, dict) else {}


class Snapshot:
    def __init__(self, scorer: Server, name: str, seconds: float) -> None:
        self._scorer, self._name, self._seconds = scorer, name, seconds
        self._restore_times: deque[float] = deque(maxlen=_TIMES_KEPT)
        self._clean_up_times: deque[float] = deque(maxlen=_TIMES_KEPT)
        self._clean_ups = 0

    def is_offered(self, probe: dict[str, Any]) -> bool:
        """Raise Fault while the snapshot is being taken, as an episode's work would end up in it."""
        state = state_in(probe)
        if state.get("state") == "preparing":
            raise Fault("restore", f"{self._name} has just started, and its snapshot is not taken yet. Wait for that.")
        if state.get("state") == "failed":
            warn_once(f"{self._name} has no snapshot ({state.get('problem')}), so it gets clean-ups and controls.")
        return state.get("state") == "ready"

    def is_fresh(self, probe: dict[str, Any]) -> bool:
        return bool(state_in(probe).get("fresh"))

    async def restore(self) -> float:
        """Return the seconds that it took."""
        started = time.monotonic()
        answer = await self._scorer.call("POST", "/restore", self._seconds, {})
        if answer.status != 200:
            raise Fault("restore", f"POST /restore gave {answer}")
        for warning in answer.fields.get("warnings", []):
            warn_once(f"On {self._name}, {warning}.")
        self._restore_times.append(time.monotonic() - started)
        self._clean_ups = 0
        log.debug("Restored %s in %.1f s.", self._name, self._restore_times[-1])
        return self._restore_times[-1]

    @contextmanager
    def timing_clean_up(self) -> Iterator[None]:
        started = time.monotonic()
        yield
        self._clean_up_times.append(time.monotonic() - started)
        self._clean_ups += 1

    def favours_clean_up(self) -> bool:
        """Each way is tried once, and after that the quicker one is taken."""
        if self._clean_ups >= _MAX_CLEAN_UPS:
            return False
        if not (self._clean_up_times and self._restore_times):
            return not self._clean_up_times
        return fmean(self._clean_up_times) < fmean(self._restore_times)
