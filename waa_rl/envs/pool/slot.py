"""One desktop's health: its faults, rests and restores, and the tasks that it can no longer be given."""

import asyncio
import logging
import time
from collections import Counter

from waa_rl.envs.base import Desktop, Env
from waa_rl.envs.pool.leaks import LeakWatch, idle_score
from waa_rl.envs.pool.lease import Lease
from waa_rl.envs.pool.ledger import History, Ledger
from waa_rl.envs.pool.meter import Meter
from waa_rl.episode import Episode, Fault, Task
from waa_rl.errors import UserError

log = logging.getLogger(__name__)

_TASK_CAUSES = ("setup", "score")
"""A fault with one of these causes is as likely to come from a broken task as from a broken desktop."""


class Slot:
    """The pool's state for one desktop. Its coroutines are called only while no episode is using the desktop."""

    def __init__(self, desktop: Desktop, env: Env) -> None:
        self.desktop = desktop
        self.lease = Lease(desktop.lease_keys)
        self.meter = Meter()
        self.control_meter = Meter()
        self.in_use = False
        self.resting = False
        self.last_fault = ""
        self._env = env
        self._ledger = Ledger(desktop.lease_keys)
        self._watch = LeakWatch(self._ledger, env.leak_check_every if env.leaks else 0)
        self._was_paid = self._was_suspect = False  # what the ledger said before the running episode
        self._failed: list[str] = []  # the tasks of the faults since its last scored episode
        self._task_faults: Counter[str] = Counter()  # since each task was last scored here
        self._broken: dict[str, str] = {}
        self._down_since: float | None = None
        self._rests = 0
        self._as_it_is = False

    @property
    def _uses_snapshot(self) -> bool:
        return self.desktop.has_snapshot and not self._as_it_is

    @property
    def refused(self) -> dict[str, str]:
        """The tasks that are no longer run here, with the reason."""
        leaking = self._watch.leaking if self._env.on_leak == "drop" else ()
        fix = "a restore does not undo that" if self.desktop.has_snapshot else "set env.restore_command"
        return self._broken | dict.fromkeys(leaking, f"it pays for doing nothing; {fix}")

    @property
    def given_up(self) -> bool:
        down = self._down_since
        return self.resting and down is not None and time.monotonic() - down >= self._env.give_up_seconds

    async def prepare(self, task: Task | None, *, as_it_is: bool = False) -> None:
        """Restore the desktop and check the task for leaks, if either is due. Then record the episode in the ledger.

        The episode is recorded as having done its task until `accept` finds otherwise, because the process may be
        killed, or the scorer may fail, after the work is done. `as_it_is` keeps the snapshot from replacing the
        desktop's state, before the episode and after it.
        """
        self._as_it_is = as_it_is
        if not self._ledger.load():
            self._watch.forget()
        # A template pays only for its new folder. Any other task could pay for a setting that an episode has changed.
        wants_clean = self._uses_snapshot and self._ledger.history.used and task and not task.template
        if wants_clean or self.restore_due():
            await self._restore()
        if task and not as_it_is and self._watch.control_due(task, has_snapshot=self._uses_snapshot):
            await self._control(task)
            if self._uses_snapshot:
                await self._restore()
            elif self.leaks(task) and await self._restore():
                log.warning("%s paid for doing nothing on %s, which has been restored.", task.id, self.desktop.name)
                await self._control(task)
            self._judge_leak(task)
        history = self._ledger.history
        history.used = history.needs_restore = self.desktop.needs_restore = True
        if task:
            self._was_paid, self._was_suspect = history.paid, task.id in history.suspects
            history.paid = True
            if not task.infeasible:  # An infeasible task pays for FAIL, whatever the desktop holds.
                history.suspects.add(task.id)
        self._ledger.save()

    async def _control(self, task: Task) -> None:
        if self._uses_snapshot:
            self._ledger.history.used = self._ledger.history.needs_restore = True
            self._ledger.save()
        with self.control_meter:
            self._watch.record_control(task, await idle_score(self.desktop, task))
        self._ledger.save()

    def leaks(self, task: Task) -> bool:
        return task.id in self._watch.leaking

    def accept(self, task: Task, episode: Episode) -> None:
        """Record a scored episode. This can still raise Fault, if its reward turns out to be a leak."""
        if not self._watch.may_have_left_work(task, episode):
            self.left_nothing(task)
        if self._env.leaks and not self.leaks(task):
            self._watch.record_episode(task, episode)
            self._judge_leak(task)

    def left_nothing(self, task: Task) -> None:
        """Undo the assumption made in `prepare` that the running episode did its task."""
        self._ledger.history.paid = self._was_paid
        if not self._was_suspect:
            self._ledger.history.suspects.discard(task.id)
        self._ledger.save()

    def _judge_leak(self, task: Task) -> None:
        if task.id not in self._watch.leaking:
            return
        drop = self._env.on_leak == "drop"
        cause, fix = "a reset restores no disk, so earlier work may still be there", "Set env.restore_command, or leave"
        if self.desktop.has_snapshot:
            cause, fix = "it counts as done on the clean VM", "Mend it, or leave"
        outcome = "It is no longer run on that desktop." if drop else "Its rewards there cannot be trusted."
        name = self.desktop.name
        log.warning("%s pays for doing nothing on %s: %s. %s %s the task out.", task.id, name, cause, outcome, fix)
        if drop:
            raise Fault("leak", f"{task.id} pays for doing nothing")

    def worked(self, task: Task | None) -> bool:
        """Note a lease that ended without a fault, and return whether `maintain` must run before the next one."""
        self._failed.clear()
        self._task_faults.pop(task.id if task else "", None)
        self._down_since, self._rests = None, 0
        if self._uses_snapshot and not self.desktop.needs_restore:
            self._ledger.history.needs_restore = False
            self._ledger.save()
        return self.restore_due()

    async def failed(self, task: Task | None, fault: Fault) -> None:
        if fault.cause != "leak":
            self.last_fault = str(fault)
            self._failed.append(task.id if task else "")
            if self._uses_snapshot:  # It also brings back a guest that has hung, or that the agent has shut down.
                await self._restore_if_due()
            if not await self._answers():
                return await self.rest()
            if task and fault.cause in _TASK_CAUSES:
                self._task_faults[task.id] += 1
                if self._task_faults[task.id] == 2 * self._env.rest_after_faults:
                    self._broken[task.id] = str(fault)
                    self._failed.clear()
                    log.warning("%s keeps failing on %s, and is no longer run there.", task.id, self.desktop.name)
            blamed = fault.cause not in _TASK_CAUSES or len(set(self._failed)) > 1
            if blamed and len(self._failed) >= self._env.rest_after_faults:
                return await self.rest()
        return await self.maintain()

    async def maintain(self) -> None:
        if not await self._restore_if_due():
            await self.rest()

    async def rest(self, *, revive: bool = True) -> None:
        """Probe until the desktop answers. One that answers and then fails again rests longer each time."""
        log.warning("%s is out of use until it recovers (%s)", self.desktop.name, self.last_fault)
        self.resting = True
        self._down_since = self._down_since or time.monotonic()
        failures = len(self._failed)
        while True:
            if revive and failures >= self._env.rest_after_faults:
                revive = False
                await self._revive()
            await asyncio.sleep(self._env.probe_seconds * 2 ** min(self._rests, 5))
            if await self._answers() and await self._restore_if_due():
                break
            failures += 1
        self.resting = False
        self._rests += 1
        log.info("%s is back in use.", self.desktop.name)

    async def _answers(self) -> bool:
        try:
            await self.desktop.probe()
        except (Fault, UserError) as error:
            self.last_fault = str(error)
            return False
        return True

    def restore_due(self) -> bool:
        history = self._ledger.history
        wanted = {"always": history.used, "paid": history.paid, "needed": False}[self._env.restore_when]
        return self.lease.held and (wanted or history.restoring or (self._uses_snapshot and history.needs_restore))

    async def _restore_if_due(self) -> bool:
        """Restore the desktop if that is due, and return False if the restore fails."""
        try:
            if self.restore_due():
                await self._restore()
        except Fault as fault:
            self.last_fault = str(fault)
            return False
        return True

    async def _restore(self) -> bool:
        """Restore the desktop and wait until it answers. Return False if it has no way to be restored."""
        history = self._ledger.history
        was_restoring, history.restoring = history.restoring, True
        self._ledger.save()
        if restored := await self.desktop.restore():
            deadline = time.monotonic() + self._env.give_up_seconds
            while not await self._answers():
                if time.monotonic() > deadline:
                    raise Fault("restore", f"it did not come back after its restore ({self.last_fault})")
                await asyncio.sleep(self._env.probe_seconds)
            if not self.desktop.has_snapshot:  # A task that is done in the snapshot stays done.
                self._watch.restored()
            self._ledger.history = History(used=False, paid=False, needs_restore=False, idle_scores=history.idle_scores)
        else:  # Keep the mark of an unfinished restore, for a job that is able to finish it.
            history.restoring = was_restoring
        self._ledger.save()
        return restored

    async def _revive(self) -> None:
        self.resting = False  # The pool must not give up on the desktop while its command runs.
        try:
            if (await self.desktop.reboot() or await self._restore()) and not self._rests:
                self._down_since = time.monotonic()  # After the first revival it gets the full env.give_up_seconds.
        except Fault as fault:
            log.warning("%s: %s", self.desktop.name, fault.message)
        self.resting = True
