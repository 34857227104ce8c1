"""Leases desktops to episodes, one at a time each, and keeps the unhealthy ones out of use."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from typing import Any, Self

from waa_rl.envs.base import Desktop, Env
from waa_rl.envs.pool.meter import Usage
from waa_rl.envs.pool.slot import Slot
from waa_rl.episode import Fault, Task
from waa_rl.errors import UserError

log = logging.getLogger(__name__)

AGENT_FAULT = "agent"
"""The cause given to a fault of the agent, such as its model's server. It does not count against the desktop."""

_POLL_SECONDS = 0.05


class NoDesktops(UserError):
    """Every desktop has been out of use for too long."""


@dataclass(frozen=True)
class _Wait:
    task: Task | None
    only: Desktop | None
    granted: asyncio.Future[Slot]


class Pool:
    def __init__(self, env: Env) -> None:
        self.env = env
        self._slots = [Slot(desktop, env) for desktop in env.desktops()]
        self._waits: list[_Wait] = []
        self._maintenance: dict[asyncio.Task[None], Slot] = {}
        self._poll: asyncio.TimerHandle | None = None
        self._told_of_other_job = False
        self._read_at = time.monotonic()
        self.has_room = asyncio.Event()  # set while a new episode would be the next to get a desktop
        self.has_room.set()

    @property
    def desktops(self) -> list[Desktop]:
        return [slot.desktop for slot in self._slots]

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        # A restore that is cut short could leave its VM with half a disk; a rest can end at any moment.
        while kind is not KeyboardInterrupt and not all(slot.resting for slot in self._maintenance.values()):
            await asyncio.sleep(_POLL_SECONDS)
        for job in self._maintenance:
            job.cancel()
        await asyncio.gather(*self._maintenance, return_exceptions=True)
        if self._poll:
            self._poll.cancel()
        async with AsyncExitStack() as closing:  # A cancellation during one closing must not skip the others.
            for slot in self._slots:
                slot.lease.stop_waiting()
                slot.lease.release()
                closing.push_async_callback(slot.desktop.close)

    async def check(self) -> list[Fault]:
        """Probe every desktop, and rest those that do not answer. Raise NoDesktops if none does."""
        faults: dict[Slot, Fault] = {}
        results = await asyncio.gather(*(desktop.probe() for desktop in self.desktops), return_exceptions=True)
        for slot, result in zip(self._slots, results, strict=True):
            if isinstance(result, Fault):
                faults[slot] = result
            elif result is not None:
                raise result
        if len(faults) == len(self._slots):
            raise NoDesktops("No desktop is ready.\n" + "\n".join(f"  {fault.message}" for fault in faults.values()))
        for slot, fault in faults.items():
            slot.in_use, slot.last_fault = True, str(fault)
            self._start_maintenance(slot, slot.rest(revive=False))  # we hold no lease: another job may be rebooting it
        return list(faults.values())

    def usable(self, task: Task) -> bool:
        """Whether some desktop still takes the task. One refuses a task that leaks or keeps failing on it."""
        return task.id not in self.unusable()

    def unusable(self) -> set[str]:
        return set.intersection(*(set(slot.refused) for slot in self._slots))

    def leaks(self, task: Task) -> bool:
        return any(slot.leaks(task) for slot in self._slots)

    def usage(self) -> Usage | None:
        """Return the usage since the last call, or None for desktops that take no time."""
        if self.env.instant:
            return None
        before, self._read_at = self._read_at, time.monotonic()
        episodes = sum(slot.meter.read() for slot in self._slots)
        controls = sum(slot.control_meter.read() for slot in self._slots)
        return Usage(episodes + controls, (self._read_at - before) * len(self._slots), controls)

    def refusals(self) -> str:
        return "\n".join(
            f"  {task} on {slot.desktop.name}: {why}" for slot in self._slots for task, why in slot.refused.items()
        )

    @asynccontextmanager
    async def lease(
        self, task: Task | None, only: Desktop | None = None, *, as_it_is: bool = False
    ) -> AsyncIterator[Slot]:
        """Hold a desktop from reset to score. The caller must pass the scored episode to the slot's `accept`."""
        slot = await self._acquire(task, only)
        job = None
        try:
            await slot.prepare(task, as_it_is=as_it_is)
            yield slot
        except Fault as fault:
            if fault.cause == AGENT_FAULT:
                job = slot.maintain() if slot.restore_due() else None
            else:
                fault.desktop = slot.desktop.name
                job = slot.failed(task, fault)
            raise
        else:
            job = slot.maintain() if slot.worked(task) else None
        finally:
            if job is None:
                self._release(slot)
            else:
                self._start_maintenance(slot, job)

    async def _acquire(self, task: Task | None, only: Desktop | None) -> Slot:
        granted: asyncio.Future[Slot] = asyncio.get_running_loop().create_future()
        self._waits.append(_Wait(task, only, granted))
        self._dispatch()
        try:
            return await granted
        except asyncio.CancelledError:
            if granted.done() and not granted.cancelled() and not granted.exception():
                self._release(granted.result())
            else:
                self._dispatch()
            raise

    def _release(self, slot: Slot) -> None:
        slot.lease.release()
        slot.in_use = False
        self._dispatch()

    def _start_maintenance(self, slot: Slot, work: Coroutine[Any, Any, None]) -> None:
        """Work on a desktop in the background, and keep it from episodes until that ends."""

        def finished(job: asyncio.Task[None]) -> None:
            del self._maintenance[job]
            if not job.cancelled():
                self._release(slot)
                job.result()

        job = asyncio.create_task(work)
        self._maintenance[job] = slot
        job.add_done_callback(finished)
        self._dispatch()

    def _dispatch(self) -> None:
        """Give free desktops to those who have waited longest, and fail the waits that can never end."""
        free = [slot for slot in self._slots if not slot.in_use]
        contested: list[Slot] = []
        for wait in self._waits:
            if not (free or self._maintenance):
                break
            error = None if wait.granted.done() else self._refusal(wait)
            if error:
                wait.granted.set_exception(error)
            while not wait.granted.done():
                slot = next((slot for slot in free if _suits(slot, wait)), None)
                if slot is None:
                    break
                free.remove(slot)
                if slot.lease.try_acquire():
                    slot.in_use = True
                    wait.granted.set_result(slot)
                else:
                    contested.append(slot)
        self._waits = [wait for wait in self._waits if not wait.granted.done()]
        if free or not self._waits:
            self.has_room.set()
        else:
            self.has_room.clear()
        for slot in self._slots:
            if not (self._waits and slot in contested):
                slot.lease.stop_waiting()
        if len(contested) == len(self._slots) and not self._told_of_other_job:
            self._told_of_other_job = True
            log.info("Another job is using %s; taking turns with it.", contested[0].desktop.name)
        if self._poll:
            self._poll.cancel()
        if self._waits and (contested or self._maintenance):
            self._poll = asyncio.get_running_loop().call_later(_POLL_SECONDS, self._dispatch)

    def _refusal(self, wait: _Wait) -> Exception | None:
        if any(_suits(slot, wait) and not slot.given_up for slot in self._slots):
            return None
        if all(slot.given_up for slot in self._slots):
            causes = "\n".join(f"  {slot.desktop.name}: {slot.last_fault}" for slot in self._slots)
            return NoDesktops(
                f"No desktop has worked for {self.env.give_up_seconds:g} s (env.give_up_seconds).\n{causes}\n"
                "Bring one back; env.reboot_command can do that unattended."
            )
        return Fault("skipped", "no working desktop takes this task")


def _suits(slot: Slot, wait: _Wait) -> bool:
    return wait.only in (None, slot.desktop) and not (wait.task and wait.task.id in slot.refused)
