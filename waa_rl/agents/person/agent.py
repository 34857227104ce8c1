"""The person's turns, and all that the page shows. It lives here, so a reload of the page loses nothing."""

import asyncio
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from typing import Any

from waa_rl.actions import gestures
from waa_rl.actions import types as a
from waa_rl.actions.keys import split_chord
from waa_rl.agents.base import Agent, AgentStopped, Context
from waa_rl.agents.person.inputs import Input, Inputs, longer_text, notes
from waa_rl.episode import Discarded, Episode, Fault, Observation, Turn

POLL_SECONDS = 10.0
"""How long a page's request waits for news."""
_GLANCE_SECONDS = 0.7
_FAREWELL_SECONDS = 1.0
_MOST_RESULTS = 20


class Person(Agent):
    at_once = 1

    def __init__(self) -> None:
        self.screen: Observation | None = None
        self._alone = asyncio.Lock()
        self._inputs, self._had_input = Inputs(), asyncio.Event()
        self._changed = asyncio.Event()
        self._version = self._episode = 0
        self._phase = "starting"
        self._instruction = ""
        self._turns: Sequence[Turn] = ()
        self._results: list[dict[str, Any]] = []
        self._command = ""
        self._watched_at = -POLL_SECONDS * 2

    @asynccontextmanager
    async def playing(self) -> AsyncIterator[None]:
        async with self._alone:
            self._obey()
            self._episode, self._instruction, self._turns = self._episode + 1, "", ()
            try:
                yield
            except Fault as fault:
                self._results.append({"instruction": self._instruction, "fault": str(fault)})
                raise
            finally:
                self._inputs.waiting.clear()
                self._command = self._command if self._command == "stop" else ""
                self._show("starting")

    async def act(self, context: Context) -> Turn:
        self.screen, self._instruction = context.observation, context.task.instruction
        self._show("ready")
        while (seconds := self._inputs.seconds_to_next()) != 0:
            self._had_input.clear()
            self._obey()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._had_input.wait(), seconds or _GLANCE_SECONDS)
            watched = time.monotonic() - self._watched_at < 2 * POLL_SECONDS
            if watched and not (self._inputs.waiting or self._command):
                latest = await context.desktop.glance()
                if latest and latest.digest != self.screen.digest:
                    self.screen = latest
                    self._show("ready")
        taken = self._inputs.waiting.popleft()
        return Turn.scripted(self.screen, taken.action, "person", taken.note)

    def recorded(self, turns: Sequence[Turn], turn: Turn) -> list[Turn]:
        """Text goes to the desktop at each pause, and is still one action."""
        if turns and (text := longer_text(turns[-1].action, turn.action)):
            *turns, last = turns
            turn = replace(last, action=text, reasoning=notes(last.reasoning, turn.reasoning))
        self._turns = [*turns, turn]
        self._show("working")
        return self._turns

    def scored(self, episode: Episode) -> None:
        result = {"reward": episode.reward, "steps": len(episode.turns), "ending": episode.ending}
        self._results.append({"instruction": episode.task.instruction} | result)

    async def close(self) -> None:
        self._show("over")
        if time.monotonic() - self._watched_at < 2 * POLL_SECONDS:  # so that the page can fetch the last score
            await asyncio.sleep(_FAREWELL_SECONDS)

    async def state(self, known: int) -> dict[str, Any]:
        """Once it is newer than the version `known`, or after a while."""
        self._watched_at = time.monotonic()
        if known == self._version:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._changed.wait(), POLL_SECONDS)
        steps = [_step(turn.action, turn.reasoning) | {"problem": turn.problem} for turn in self._turns]
        return {
            "version": self._version,
            "episode": self._episode,
            "phase": self._phase,
            "instruction": self._instruction,
            "screen": self.screen and {"digest": self.screen.digest, "size": self.screen.size},
            "steps": steps + [_step(one.action, one.note) | {"waiting": True} for one in self._inputs.waiting],
            "results": self._results[-_MOST_RESULTS:],
            "successes": sum(result.get("reward", 0) >= 1 for result in self._results),
        }

    async def receive(self, message: Mapping[str, Any]) -> None:
        """Raises InvalidAction, with words for the person."""
        if message.get("command") == "stop":
            self._command = "stop"
        elif self.screen is None or self._phase in ("starting", "over") or message.get("episode") != self._episode:
            raise a.InvalidAction("that task is over, or has not begun")
        elif message.get("command") == "discard":
            self._command = self._command or "discard"
            self._inputs.waiting.clear()
        else:
            action = _action(message)
            if any(x >= self.screen.size[0] or y >= self.screen.size[1] for x, y in a.points_of(action)):
                raise a.InvalidAction("that point is off the screen")
            self._inputs.add(Input(action, str(message.get("note") or "").strip(), bool(message.get("repeats"))))
        self._had_input.set()
        self._show(self._phase)

    def _obey(self) -> None:
        if self._command == "stop":
            raise AgentStopped("You stopped it on the page.")
        if self._command == "discard":
            raise Discarded

    def _show(self, phase: str) -> None:
        self._phase, self._version = phase, self._version + 1
        self._changed.set()
        self._changed = asyncio.Event()


def _action(message: Mapping[str, Any]) -> a.Action:
    match message:
        case {"chord": str(chord)}:
            return a.Key(split_chord(chord))
        case {"action": dict(record), "held": list(held)}:
            return a.joined(gestures.holding(map(str, held), [a.from_record(record)]))
    raise a.InvalidAction("the message holds no action")


def _step(action: a.Action | None, note: str) -> dict[str, Any]:
    return {"action": action and a.to_record(action), "note": note}
