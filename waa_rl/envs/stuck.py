"""Telling when an episode is getting nowhere, so that its desktop can go to another."""

import asyncio
from collections.abc import Sequence

from waa_rl.actions import Wait
from waa_rl.envs.screens import same_state
from waa_rl.episode import Observation, Turn


def _fruitless(turns: Sequence[Turn], after: Observation) -> bool:
    """The last turn changed nothing, or did again what an earlier one had done on the same screen."""
    *earlier, last = turns
    repeats = (turn.observation for turn in earlier if turn.action == last.action)
    return any(same_state(last.observation, screen) for screen in (after, *repeats))


class StuckWatch:
    def __init__(self, limit: int, *, inline: bool) -> None:
        """Unless `inline`, screens are compared off the event loop, where decoding them holds nobody up."""
        self._limit = limit
        self._inline = inline
        self._in_a_row = 0

    async def stuck(self, turns: Sequence[Turn], after: Observation) -> bool:
        """Call it after every turn, with the screen that the turn left."""
        fruitless = _fruitless(turns, after) if self._inline else await asyncio.to_thread(_fruitless, turns, after)
        # Waiting for something slow is not held against the agent.
        self._in_a_row = self._in_a_row + (turns[-1].action != Wait()) if fruitless else 0
        return self._in_a_row >= self._limit
