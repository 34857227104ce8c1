"""The one way in which an episode is played, whoever acts and whatever it is for."""

import logging
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from waa_rl.actions import Done, Fail
from waa_rl.agents import Agent, Context
from waa_rl.envs import Desktop, Env
from waa_rl.envs.base import checked_score
from waa_rl.envs.pool import AGENT_FAULT, Pool
from waa_rl.envs.pool.leaks import acted
from waa_rl.envs.pool.slot import Slot
from waa_rl.episode import Ending, Episode, Fault, Observation, Seed, Task, Turn
from waa_rl.rollout.acting import as_offered, carry_out
from waa_rl.rollout.stuck import StuckWatch

log = logging.getLogger(__name__)

_SLOW_SECONDS = 10  # Episodes that end further apart than this are logged, as the progress bar barely moves.


@dataclass(frozen=True)
class Limits:
    """When an episode is cut short. Each field means the same as the `env` setting of that name."""

    max_steps: int
    stuck_after: int = 0


EXPERT_LIMITS = Limits(50)
"""A demonstration may be longer than the policy's episodes. After this many turns it is going round in circles."""


async def play(
    agent: Agent,
    task: Task,
    pool: Pool,
    *,
    seed: Seed = (),
    temperature: float = 0.0,
    limits: Limits | None = None,
    on: Desktop | None = None,
) -> Episode:
    """Lease a desktop (`on`, or any), let the agent act, and score. Raises Fault if there is no true reward."""
    async with agent.playing(), pool.lease(task, on) as slot:
        desktop, started = slot.desktop, time.monotonic()
        with slot.meter:
            first = await desktop.reset(task)
        told = replace(task, instruction=desktop.instruction(task))
        game = _Game(agent, told, slot, first, limits or Limits(pool.env.max_steps, pool.env.stuck_after), pool.env)
        try:
            ending = None
            while not ending:
                ending = await game.turn(seed, temperature)
            with slot.meter:
                reward = await checked_score(desktop, told, game.final)
        except Fault as fault:
            fault.frame = fault.frame or first
            if fault.cause == AGENT_FAULT and not acted(game.turns):
                slot.left_nothing(task)
            raise
        episode = replace(game.episode(reward, ending, started), note="" if reward >= 1 else desktop.score_note)
        slot.accept(task, episode)
        agent.scored(episode)
    if episode.seconds > _SLOW_SECONDS * max(2, len(pool.desktops)):
        log.info("%s on %s: reward %g in %d turns.", task.id, episode.desktop, reward, len(episode.turns))
    return episode


async def play_unscored(
    agent: Agent, task: Task, pool: Pool, temperature: float, on_turn: Callable[[Episode], None]
) -> Episode:
    """Follow the task's instruction on the desktop as it is. `on_turn` gets the episode so far. Its reward is NaN."""
    async with agent.playing(), pool.lease(task, as_it_is=True) as slot:
        started = time.monotonic()
        limits = Limits(pool.env.max_steps, pool.env.stuck_after)
        game = _Game(agent, task, slot, await slot.desktop.attach(task), limits, pool.env)
        ending = None
        while not ending:
            ending = await game.turn((), temperature)
            on_turn(game.episode(math.nan, ending or "no_action", started))
        return game.episode(math.nan, ending, started)


class _Game:
    """An episode between its first screen and its score."""

    def __init__(self, agent: Agent, task: Task, slot: Slot, first: Observation, limits: Limits, env: Env) -> None:
        self._agent, self._task, self._slot = agent, task, slot
        self._seen = first
        self._max_steps = limits.max_steps
        self._watch = StuckWatch(limits.stuck_after, inline=env.instant)
        self.turns: list[Turn] = []
        self.final: Done | Fail | None = None

    async def turn(self, seed: Seed, temperature: float) -> Ending | None:
        """Play one turn. Return why the episode has ended, or None if it goes on."""
        desktop = self._slot.desktop
        seed = (*seed, len(self.turns))
        turn = await self._agent.act(Context(self._task, tuple(self.turns), self._seen, seed, temperature, desktop))
        if turn is None:
            return "no_action"
        turn = as_offered(turn, desktop)
        self.turns = self._agent.recorded(self.turns, turn)
        with self._slot.meter:
            self._seen, self.final = await carry_out(desktop, turn.action, turn.observation)
        if self.final:
            return "done" if isinstance(self.final, Done) else "fail"
        if desktop.finished:
            return "verdict"
        if len(self.turns) >= self._max_steps:
            return "max_steps"
        return "stuck" if await self._watch.stuck(self.turns, self._seen) else None

    def episode(self, reward: float, ending: Ending, started: float) -> Episode:
        name, seconds = self._slot.desktop.name, time.monotonic() - started
        return Episode(self._task, tuple(self.turns), reward, ending, name, seconds, last=self._seen)
