"""Telling when an episode is getting nowhere, so that its desktop can go to another."""

from collections.abc import Sequence

from waa_rl.actions import KeyDown, KeyUp, MouseDown, Move, Wait
from waa_rl.actions.types import parts_of
from waa_rl.concurrency import off_loop
from waa_rl.envs.screens import same_state
from waa_rl.episode import Observation, Turn


def _fruitless(turns: Sequence[Turn], after: Observation) -> bool:
    """The last turn changed nothing, or did again what an earlier one had done on the same screen."""
    *earlier, last = turns
    repeats = (turn.observation for turn in earlier if turn.action == last.action)
    return any(same_state(last.observation, screen) for screen in (after, *repeats))


def _excused(turns: Sequence[Turn]) -> bool:
    """Waiting for something slow is not held against the agent. Nor is a first try at what only prepares an action."""
    *earlier, last = turns
    repeated = any(turn.action == last.action for turn in earlier)
    kinds = Wait if repeated else Wait | Move | MouseDown | KeyDown | KeyUp
    return last.action is not None and all(isinstance(part, kinds) for part in parts_of(last.action))


class StuckWatch:
    def __init__(self, limit: int, *, inline: bool) -> None:
        """A `limit` of 0 never ends an episode. Unless `inline`, screens are decoded off the event loop."""
        self._limit = limit
        self._inline = inline
        self._in_a_row = 0

    async def stuck(self, turns: Sequence[Turn], after: Observation) -> bool:
        """Call it after every turn, with the screen that the turn left."""
        if not self._limit:
            return False
        fruitless = await off_loop(lambda: _fruitless(turns, after), inline=self._inline)
        self._in_a_row = self._in_a_row + (not _excused(turns)) if fruitless else 0
        return self._in_a_row >= self._limit
