"""Leases desktops to episodes, and takes the ones that keep failing out of use until they recover."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, Self

from waa_rl.envs.base import Desktop, Env
from waa_rl.envs.leaks import LeakWatch, idle_score
from waa_rl.envs.lease import Lease
from waa_rl.episode import Episode, Fault, Task
from waa_rl.errors import UserError

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.05


class NoDesktops(UserError):
    """Every desktop has been out of use for too long."""


@dataclass(eq=False)
class _Slot:
    desktop: Desktop
    lease: Lease
    watch: LeakWatch
    in_use: bool = False
    failed_tasks: list[str] = field(default_factory=list)
    """The tasks of the faults since its last scored episode."""
    task_faults: Counter[str] = field(default_factory=Counter)
    """Set-up and scoring faults of each task since that task was last scored here."""
    broken: dict[str, str] = field(default_factory=dict)
    """Tasks that are no longer run here, with the fault that they kept giving."""
    last_fault: str = ""
    down_since: float | None = None
    resting: bool = False
    rests: int = 0


@dataclass
class Claim:
    """A leased desktop. Pass the finished episode to `accept`, which may still find its reward false."""

    desktop: Desktop
    _pool: "Pool"
    _slot: _Slot
    paid: bool = False

    def accept(self, episode: Episode) -> Episode:
        self.paid = episode.reward > 0
        if self._pool.env.leaks and episode.task.id not in self._slot.watch.leaking:
            self._slot.watch.record_episode(episode)
            self._pool.judge_leak(self._slot, episode.task)
        return episode


class Pool:
    def __init__(self, env: Env) -> None:
        self.env = env
        self._slots = [_Slot(d, Lease(d.lease_keys), LeakWatch(env.leak_check_every)) for d in env.desktops()]
        self._waiting: list[tuple[Task | None, Desktop | None, asyncio.Future[_Slot]]] = []
        self._chores: set[asyncio.Task[None]] = set()
        self._poll: asyncio.TimerHandle | None = None
        self._told_of_wait = False

    @property
    def desktops(self) -> list[Desktop]:
        return [slot.desktop for slot in self._slots]

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        for chore in self._chores:
            chore.cancel()
        await asyncio.gather(*self._chores, return_exceptions=True)
        if self._poll:
            self._poll.cancel()
        for slot in self._slots:
            slot.lease.stop_waiting()
            slot.lease.release()
            await slot.desktop.close()

    async def check(self) -> list[Fault]:
        """Probe every desktop, and rest those that do not answer. Raises if none does."""
        faults = []
        results = await asyncio.gather(*(d.probe() for d in self.desktops), return_exceptions=True)
        for slot, result in zip(self._slots, results, strict=True):
            if isinstance(result, Fault):
                result.desktop, slot.last_fault = slot.desktop.name, str(result)
                faults.append(result)
            elif result is not None:
                raise result
        if len(faults) == len(self._slots):
            raise NoDesktops("No desktop is ready.\n" + "\n".join(f"  {f.message}" for f in faults))
        for slot in self._slots:
            if slot.last_fault:
                slot.in_use = True
                self._start_chore(slot, self._rest(slot, revive=False))
        return faults

    def usable(self, task: Task) -> bool:
        """False once every desktop has found that the task pays for nothing or cannot be scored."""
        return any(self._takes(slot, task) for slot in self._slots)

    def _takes(self, slot: _Slot, task: Task | None) -> bool:
        return task is None or task.id not in self._refused(slot)

    def _refused(self, slot: _Slot) -> dict[str, str]:
        leaking = slot.watch.leaking if self.env.on_leak == "drop" else ()
        return slot.broken | dict.fromkeys(leaking, "it pays for doing nothing; set env.restore_command")

    def refusals(self) -> str:
        refused = ((slot, *item) for slot in self._slots for item in self._refused(slot).items())
        return "\n".join(f"  {task} on {slot.desktop.name}: {why}" for slot, task, why in refused)

    @asynccontextmanager
    async def lease(self, task: Task | None, only: Desktop | None = None) -> AsyncIterator[Claim]:
        """Hold a desktop, from reset to score. With a task, first make sure that it does not leak there."""
        slot = await self._acquire(task, only)
        claim = Claim(slot.desktop, self, slot)
        chore = None
        try:
            if task and self.env.leaks and slot.watch.control_due(task):
                await self._control(slot, task)
            yield claim
        except Fault as fault:
            fault.desktop = slot.desktop.name
            chore = self._after_fault(slot, task, fault)
            raise
        else:
            slot.failed_tasks.clear()
            slot.task_faults.pop(task.id if task else "", None)
            slot.down_since, slot.rests = None, 0
            if self.env.restore_when == "always" or (self.env.restore_when == "paid" and claim.paid):
                chore = self._restore(slot)
        finally:
            if chore is None:
                self._release(slot)
            else:
                self._start_chore(slot, chore)

    async def _acquire(self, task: Task | None, only: Desktop | None) -> _Slot:
        future: asyncio.Future[_Slot] = asyncio.get_running_loop().create_future()
        self._waiting.append((task, only, future))
        self._dispatch()
        try:
            return await future
        except asyncio.CancelledError:
            if future.done() and not future.cancelled() and not future.exception():
                self._release(future.result())
            else:
                self._dispatch()
            raise

    def _release(self, slot: _Slot) -> None:
        slot.lease.release()
        slot.in_use = False
        self._dispatch()

    def _dispatch(self) -> None:
        """Give free desktops to the longest waiting, and fail the waits that can never end."""
        contested: list[_Slot] = []
        troubled = any(slot.resting or slot.watch.leaking or slot.broken for slot in self._slots)
        for task, only, future in self._waiting:
            if not troubled and all(slot.in_use for slot in self._slots):
                break
            if future.done():
                continue
            fit = [s for s in self._slots if only in (None, s.desktop) and self._takes(s, task)]
            if not fit and task:
                future.set_exception(Fault("skipped", f"{task.id} has been set aside on every desktop"))
            elif all(self._given_up(slot) for slot in fit):
                lost = len(fit) == len(self._slots) or all(map(self._given_up, self._slots))
                future.set_exception(self._lost() if lost else Fault("unreachable", fit[0].last_fault))
            for slot in () if future.done() else fit:
                if slot.in_use or slot in contested:
                    continue
                if slot.lease.try_acquire():
                    slot.in_use = True
                    future.set_result(slot)
                    break
                contested.append(slot)
        self._waiting = [entry for entry in self._waiting if not entry[2].done()]
        for slot in self._slots:
            if not (self._waiting and slot in contested):
                slot.lease.stop_waiting()
        if self._waiting and (contested or any(slot.resting for slot in self._slots)):
            if len(contested) == len(self._slots) and not self._told_of_wait:
                self._told_of_wait = True
                log.info("Another job is using %s; taking turns with it.", contested[0].desktop.name)
            if self._poll:
                self._poll.cancel()
            self._poll = asyncio.get_running_loop().call_later(_POLL_SECONDS, self._dispatch)

    def _given_up(self, slot: _Slot) -> bool:
        down = slot.down_since
        return slot.resting and down is not None and time.monotonic() - down >= self.env.give_up_seconds

    def _lost(self) -> NoDesktops:
        causes = "\n".join(f"  {slot.desktop.name}: {slot.last_fault}" for slot in self._slots)
        return NoDesktops(
            f"No desktop has worked for {self.env.give_up_seconds:g} s (env.give_up_seconds).\n{causes}\n"
            "Bring one back; env.reboot_command can do that unattended."
        )

    def _start_chore(self, slot: _Slot, work: Coroutine[Any, Any, None]) -> None:
        """Work on a desktop in the background, and keep it from episodes until that ends."""

        def finished(chore: asyncio.Task[None]) -> None:
            self._chores.discard(chore)
            if not chore.cancelled():
                self._release(slot)
                chore.result()

        chore = asyncio.create_task(work)
        self._chores.add(chore)
        chore.add_done_callback(finished)

    async def _control(self, slot: _Slot, task: Task) -> None:
        reward = await idle_score(slot.desktop, task)
        if reward >= 1 and await slot.desktop.restore():
            log.warning("%s paid for nothing on %s, which was restored.", task.id, slot.desktop.name)
            slot.watch.restored()
            await self._until_ready(slot)
            reward = await idle_score(slot.desktop, task)
        slot.watch.record_control(task, reward)
        self.judge_leak(slot, task)

    def judge_leak(self, slot: _Slot, task: Task) -> None:
        if task.id not in slot.watch.leaking:
            return
        drop = self.env.on_leak == "drop"
        log.warning(
            "%s pays for doing nothing on %s: a reset restores no disk, so earlier work may still be there. "
            "%s Set env.restore_command, or leave the task out.",
            task.id,
            slot.desktop.name,
            "It is no longer run on that desktop." if drop else "Its rewards there cannot be trusted.",
        )
        if drop:
            raise Fault("leak", f"{task.id} pays for doing nothing")

    async def _after_fault(self, slot: _Slot, task: Task | None, fault: Fault) -> None:
        if fault.cause == "leak":
            return
        slot.last_fault = str(fault)
        slot.failed_tasks.append(task.id if task else "")
        answers = await self._answers(slot)
        # One task that fails on a desktop that answers is more likely a broken task than a broken desktop.
        of_task = fault.cause in ("setup", "score")
        if task and of_task and answers:
            slot.task_faults[task.id] += 1
            if slot.task_faults[task.id] == 2 * self.env.rest_after_faults:
                slot.broken[task.id] = str(fault)
                log.warning("%s keeps failing on %s, and is no longer run there.", task.id, slot.desktop.name)
        blamed = not of_task or len(set(slot.failed_tasks)) > 1
        if not answers or (blamed and len(slot.failed_tasks) >= self.env.rest_after_faults):
            await self._rest(slot, revive=True)
        elif self.env.restore_when != "needed":  # nobody knows what the lost episode changed
            await self._restore(slot)

    async def _restore(self, slot: _Slot) -> None:
        try:
            if await slot.desktop.restore():
                slot.watch.restored()
                await self._until_ready(slot)
        except Fault as fault:
            slot.last_fault = str(fault)
            await self._rest(slot, revive=True)

    async def _answers(self, slot: _Slot) -> bool:
        try:
            await slot.desktop.probe()
        except (Fault, UserError) as error:
            slot.last_fault = str(error)
            return False
        return True

    async def _until_ready(self, slot: _Slot) -> None:
        deadline = time.monotonic() + self.env.give_up_seconds
        while not await self._answers(slot):
            if time.monotonic() > deadline:
                raise Fault("unreachable", f"it did not come back after its restore ({slot.last_fault})")
            await asyncio.sleep(self.env.probe_seconds)

    async def _rest(self, slot: _Slot, *, revive: bool) -> None:
        """Probe until the desktop answers. One that answers and still fails rests longer each time."""
        name = slot.desktop.name
        log.warning("%s is out of use until it recovers (%s)", name, slot.last_fault)
        slot.resting, slot.down_since = True, slot.down_since or time.monotonic()
        self._dispatch()
        failures = len(slot.failed_tasks)
        while True:
            if revive and failures >= self.env.rest_after_faults:
                revive = False
                await self._revive(slot)
            await asyncio.sleep(self.env.probe_seconds * 2 ** min(slot.rests, 5))
            if await self._answers(slot):
                break
            failures += 1
        slot.resting = False
        slot.rests += 1
        log.info("%s is back in use.", name)
        if self.env.restore_when != "needed" and slot.failed_tasks:
            with suppress(Fault):  # the next episode's leak check stands behind a failed restore
                if await slot.desktop.restore():
                    await self._until_ready(slot)

    async def _revive(self, slot: _Slot) -> None:
        try:
            if not await slot.desktop.reboot() and await slot.desktop.restore():
                slot.watch.restored()
        except Fault as fault:
            log.warning("%s: %s", slot.desktop.name, fault.message)
        if slot.rests == 0:  # a first reboot gets the whole allowance to come up
            slot.down_since = time.monotonic()
