"""Shows each of an agent's actions, and lets it through only if the user says yes."""

import asyncio
import os
import select
import sys
import termios
from collections.abc import Callable
from pathlib import Path

from PIL import ImageDraw

from waa_rl.actions import types as a
from waa_rl.agents.base import Agent, AgentWrapper, Context
from waa_rl.console import say
from waa_rl.episode import Turn

_POLL_SECONDS = 0.05
_RING_PIXELS = 12


async def _answer() -> str:
    """Read a line without blocking, so that Ctrl-C is heard. It is empty if there is no input to read."""
    line, source = b"", sys.stdin.fileno()
    while not line.endswith(b"\n"):
        while not select.select([source], [], [], 0)[0]:
            await asyncio.sleep(_POLL_SECONDS)
        if not (byte := os.read(source, 1)):
            break
        line += byte
    return line.decode(errors="replace").strip().lower()


class Confirming(AgentWrapper):
    def __init__(self, agent: Agent, in_words: Callable[[a.Action], str], picture: Path) -> None:
        """`picture` gets the screen, with a ring around each point of the action."""
        super().__init__(agent)
        self._in_words, self._picture = in_words, picture
        self.was_refused = False

    async def act(self, context: Context) -> Turn | None:
        turn = await self._agent.act(context)
        harmless = a.Done, a.Fail, a.Wait
        if not (turn and turn.action) or all(isinstance(part, harmless) for part in a.parts_of(turn.action)):
            return turn
        marked = turn.observation.image.convert("RGB")
        for point in a.points_of(turn.action):
            ImageDraw.Draw(marked).circle(point, _RING_PIXELS, outline="red", width=3)
        marked.save(self._picture, compress_level=1)
        if sys.stdin.isatty():  # The agent may have typed into this very terminal, and must not answer for the user.
            termios.tcflush(sys.stdin, termios.TCIFLUSH)
        say(f"Next: {self._in_words(turn.action)} See {self._picture}. Go ahead? [y/N]", "bold")
        self.was_refused = await _answer() not in ("y", "yes")
        return None if self.was_refused else turn
