"""The person's turns and commands. All that the page shows lives here, so a reload of the page loses nothing."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Any

from waa_rl.actions import InvalidAction
from waa_rl.agents.base import Agent, AgentStopped, Context, Skipped
from waa_rl.agents.person.inputs import Input
from waa_rl.agents.person.link import Link
from waa_rl.agents.person.scores import Score, Scores
from waa_rl.agents.person.tries import Try
from waa_rl.envs import Desktop
from waa_rl.episode import Discarded, Episode, Fault, Turn
from waa_rl.limits import MAX_INSTRUCTION

log = logging.getLogger(__name__)

_GLANCE_SECONDS = 0.7
_SLOW_GLANCE_SECONDS = 3.0
_PAUSE_SECONDS = {"kept": 2.0, "lost": 2.0, "discarded": 0.7, "skipped": 0.7}
"""How long an ended try stays on the page, by its fate, so that a late press cannot land on the next try."""


class Recalled(Exception):
    """The person has discarded the try before this one, and wants that task again first."""


class Person(Agent):
    at_once = 1

    def __init__(self, scores: Scores, offers: Collection[str], max_steps: int | None) -> None:
        """`offers` says which of the commands `discard` and `skip` the run supports."""
        self.scores = scores
        self.tried: Try | None = None
        """The try that the page shows. It stays there until the next one is ready."""
        self.again: int | None = None
        """The number in the collection of a try that was discarded after it had been stored."""
        self.stopped = False
        self._offers, self._max_steps = list(offers), max_steps
        self._link = Link()
        self._one_at_a_time = asyncio.Lock()
        self._playing: Try | None = None
        self._scored: dict[int, Score] = {}  # by the number of the try
        self._refusals: dict[str, str] = {}  # by the id of each message so far; empty for one that was obeyed
        self._interrupted = self._closed_to_input = False
        self._pause_until = 0.0
        self._glancing_since: float | None = None
        self._glance_fault = self._farewell = ""
        self._next_task: str | None = None  # It is empty while the page asks for one.

    # Playing

    @asynccontextmanager
    async def playing(self) -> AsyncIterator[None]:
        async with self._one_at_a_time:
            await self._link.until(lambda: not self._interrupted)  # After Ctrl-C it waits here to be cancelled.
            self._obey_stop()
            try:
                yield
                if self._playing:
                    self._playing.end("kept")
            except Fault as fault:
                instruction = self._playing.instruction if self._playing else ""
                self.scores.all.append(Score(instruction, None, fault=str(fault)))
                raise
            finally:
                self._leave_try()

    def _leave_try(self) -> None:
        tried, self._playing = self._playing, None
        if tried:
            if tried.is_live:
                tried.end("lost")
            self._pause_until = time.monotonic() + _PAUSE_SECONDS[tried.fate]
        self._link.note_change()

    async def act(self, context: Context) -> Turn:
        tried = self._playing or await self._begin_try(context)
        tried.screen = context.observation
        tried.busy_since = None
        self._glance_fault = ""
        self._link.note_change()
        while True:
            _obey_ending(tried)
            seconds = tried.inputs.seconds_to_next()
            if seconds == 0:
                return tried.take()
            if seconds is None:
                self._obey_stop()
            version = self._link.version
            await self._link.next_change(seconds or _GLANCE_SECONDS)
            if seconds is None and version == self._link.version and self._link.watched:
                await self._glance(tried, context.desktop)

    async def _begin_try(self, context: Context) -> Try:
        await self._pause()
        self._obey_stop()
        if self.again is not None:
            raise Recalled
        self.tried = self._playing = Try(self.tried.number + 1 if self.tried else 1, context)
        return self.tried

    async def _pause(self) -> None:
        await self._link.until(lambda: self.stopped, self._pause_until - time.monotonic())

    async def _glance(self, tried: Try, desktop: Desktop) -> None:
        """Refresh the screen. A failure does not end the try: a broken desktop will fail the next action."""
        self._glancing_since = time.monotonic()
        try:
            tried.screen = await desktop.glance() or tried.screen
            self._glance_fault = ""
        except Fault as fault:
            self._glance_fault = str(fault)
        finally:
            self._glancing_since = None
        self._link.note_change()

    def recorded(self, turns: Sequence[Turn], turn: Turn) -> list[Turn]:
        assert self._playing is not None
        self._playing.record(turn)
        self._link.note_change()
        return list(self._playing.turns)

    def scored(self, episode: Episode) -> None:
        tried = self._playing
        assert tried is not None
        _obey_ending(tried)
        tried.screen = episode.last or tried.screen
        tried.score = self._scored[tried.number] = Score(episode.task.instruction, episode.reward, episode.ending)
        self.scores.all.append(tried.score)

    def _obey_stop(self) -> None:
        if self.stopped:
            raise AgentStopped("You stopped it on the page.")

    # Capturing

    async def ask_for_task(self) -> str | None:
        """Return the instruction that the person writes, or None if they stop."""
        self._next_task = ""
        self._link.note_change()
        await self._link.until(lambda: bool(self._next_task) or self.stopped)
        instruction, self._next_task = self._next_task, None
        self._link.note_change()
        return instruction or None

    def add_result(self, score: Score) -> None:
        """List the score, or show that it has changed."""
        if not any(listed is score for listed in self.scores.all):
            self.scores.all.append(score)
        self._link.note_change()

    # The end of the run

    async def last_chance(self) -> None:
        """Leave the last try on the page for as long as any other, so that it too can be discarded."""
        await self._pause()
        await self._link.catch_up()

    async def wind_down(self) -> None:
        """After Ctrl-C, wait until the person's earlier input has been carried out, and scored if it ends the try."""
        self._interrupted = True
        await self._link.catch_up()
        self._closed_to_input = True
        if self._has_work():
            log.info("Finishing what you did on the page. A second Ctrl-C stops at once, and loses that try.")
        await self._link.until(lambda: not self._has_work())

    def _has_work(self) -> bool:
        return self._playing is not None and self._playing.has_work

    async def close(self, farewell: str) -> None:
        self._farewell = farewell
        await self._link.catch_up()

    # The page

    async def state(self, known: int) -> dict[str, Any]:
        """Return the page's state once it is newer than the version `known`, or after a short timeout."""
        await self._link.poll(known)
        busy = self._busy_seconds()
        no_try = {"episode": 0, "instruction": "", "screen": None, "steps": [], "spare_note": "", "fate": ""}
        return {
            "version": self._link.version,
            "roll_call": self._link.roll_call,
            "phase": self._phase(busy),
            "busy_seconds": int(busy or 0),
            "stopping": self.stopped or self._interrupted,
            "farewell": self._farewell,
            "desktop_fault": self._glance_fault,
            "offers": self._offers,
            "most_steps": self._max_steps,
            **self.scores.shown(),
            **(self.tried.shown() if self.tried else no_try),
        }

    def _busy_seconds(self) -> float | None:
        """How long the desktop has kept the person waiting, or None if it is not busy."""
        now = time.monotonic()
        if self._playing and self._playing.busy_since is not None:
            return now - self._playing.busy_since
        if self._glancing_since is not None and now - self._glancing_since > _SLOW_GLANCE_SECONDS:
            return now - self._glancing_since
        return None

    def _phase(self, busy_seconds: float | None) -> str:
        if self._farewell:
            return "over"
        if self._next_task == "":
            return "asking"
        if self._playing is None or not self._playing.is_live:
            return "starting"
        if self._playing.fate == "finished":
            return "scoring"
        return "ready" if busy_seconds is None else "working"

    async def receive(self, messages: Sequence[Mapping[str, Any]]) -> list[str]:
        """Obey each message once, even if it is sent twice. Return why each was refused, or an empty string."""
        for message in messages:
            if message["id"] not in self._refusals:
                try:
                    self._obey(message)
                    self._refusals[message["id"]] = ""
                except InvalidAction as refusal:
                    self._refusals[message["id"]] = str(refusal)
        self._link.note_change()
        return [self._refusals[message["id"]] for message in messages]

    def _obey(self, message: Mapping[str, Any]) -> None:
        """Carry out one message. Raises InvalidAction with a reason that the page shows."""
        match message:
            case {"command": "here", "roll_call": int(roll_call)}:
                self._link.note_answer(roll_call)
            case _ if self._farewell:
                raise InvalidAction("the run is over")
            case {"command": "stop"}:
                self.stopped = self._closed_to_input = True
            case {"command": "task", "instruction": str(instruction)} if self._next_task == "":
                if not 0 < len(instruction.strip()) <= MAX_INSTRUCTION:
                    raise InvalidAction(f"a task has 1 to {MAX_INSTRUCTION} characters")
                self._next_task = instruction.strip()
            case {"command": "drop", "stored_as": int(stored_as)}:
                self._drop(next((score for score in self.scores.all if score.stored_as == stored_as), None))
            case {"command": command} if command not in self._offers:
                raise InvalidAction("this run does not offer that")
            case {"command": "discard", "episode": int(number)}:
                self._discard(number)
            case {"command": "skip", "episode": int(number)}:
                self._open_try(number).end("skipped")
            case _:
                self._open_try(message.get("episode")).add(Input.from_message(message))

    def _open_try(self, number: object) -> Try:
        if self._closed_to_input:
            raise InvalidAction("the run is stopping")
        if self._playing is None or self._playing.number != number or self._playing.fate != "open":
            raise InvalidAction("that try is over, or has not begun")
        return self._playing

    def _discard(self, number: int) -> None:
        """Discard the try that the page showed when the person pressed, however late the message arrives."""
        if self._playing and self._playing.number == number:
            self._playing.end("discarded")
        elif score := self._scored.get(number):
            self._drop(score)
            if self.tried and self.tried.number == number:
                self.again = score.stored_as

    def _drop(self, score: Score | None) -> None:
        if score is None or score.stored_as is None:
            raise InvalidAction("only a collection can drop a try that has been scored")
        self.scores.drop(score)
        if self.tried and self.tried.score is score:
            self.tried.end("discarded")


def _obey_ending(tried: Try) -> None:
    if tried.fate == "discarded":
        raise Discarded
    if tried.fate == "skipped":
        raise Skipped
