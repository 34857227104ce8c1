"""A desktop that is the user's own. It is never reset or scored."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from waa_rl.actions.types import EXTRA_ACTIONS, Action, Point, Wait
from waa_rl.concurrency import off_loop
from waa_rl.envs.base import Desktop
from waa_rl.envs.own_desktop.screen import Event, Screen, events_of
from waa_rl.episode import Fault, Observation, Task
from waa_rl.errors import UserError

_QUIET_SECONDS = 0.4
_EVENTS_AT_ONCE = 16  # Ctrl-C takes effect between two batches.


class OwnDesktop(Desktop):
    extra_actions = EXTRA_ACTIONS

    def __init__(self, screen: Screen, settle_seconds: float) -> None:
        self.name, self.lease_keys = screen.name, (screen.name,)
        self._screen, self._settle_seconds = screen, settle_seconds
        self._cursor: Point = (0, 0)
        self._held: dict[Event, None] = {}
        """The events that would release what is held down."""

    async def attach(self, task: Task) -> Observation:
        await off_loop(self._screen.connect, inline=False)
        return await self.glance()

    async def reset(self, task: Task) -> Observation:
        raise UserError("env=desktop is your own desktop, which nothing may reset. Use mode=act.")

    async def score(self, task: Task, final_action: Action | None) -> float:
        raise UserError("env=desktop has no checks, and so no rewards. Use mode=act.")

    async def glance(self) -> Observation:
        return Observation(await off_loop(self._screen.picture, inline=False))

    async def step(self, action: Action) -> Observation:
        await self.step_unseen(action)
        deadline, seen = time.monotonic() + self._settle_seconds, await self.glance()
        while time.monotonic() < deadline:
            await asyncio.sleep(_QUIET_SECONDS)
            before, seen = seen, await self.glance()
            if before.image.tobytes() == seen.image.tobytes():
                break
        return seen

    async def step_unseen(self, action: Action) -> None:
        if isinstance(action, Wait):
            return await asyncio.sleep(action.seconds)
        events = list(events_of(action, self._cursor, is_dragging=Event("button", 1) in self._held))
        for start in range(0, len(events), _EVENTS_AT_ONCE):
            await off_loop(partial(self._send, events[start : start + _EVENTS_AT_ONCE]), inline=False)

    def _send(self, events: Sequence[Event]) -> None:
        """A press is noted before it is sent, and a release afterwards, so that a failure leaves nothing held."""
        self._held |= {event._replace(is_down=False): None for event in events if event.is_down}
        self._screen.send(events)
        for event in events:
            if event.kind == "move":
                self._cursor = event.point
            elif event.is_down:
                self._held[event._replace(is_down=False)] = None
            else:
                self._held.pop(event, None)

    async def close(self) -> None:
        """It does not wait on the event loop, so that a second Ctrl-C cannot come between it and the keys."""
        with suppress(Fault):
            if self._held:
                self._send(list(self._held)[::-1])
        self._screen.disconnect()
