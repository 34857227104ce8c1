"""The one way in which an episode is played, whoever acts and whatever it is for."""

import logging
import time
from dataclasses import dataclass, replace

from waa_rl.actions import Done, Fail
from waa_rl.agents import Agent, Context
from waa_rl.envs import Desktop
from waa_rl.envs.base import checked_score
from waa_rl.envs.pool import AGENT_FAULT, Pool
from waa_rl.envs.pool.leaks import acted
from waa_rl.episode import Ending, Episode, Fault, Seed, Task, Turn
from waa_rl.rollout.acting import as_offered, carry_out
from waa_rl.rollout.stuck import StuckWatch

log = logging.getLogger(__name__)

_NEWSWORTHY_SECONDS = 20  # with episodes this slow, the progress bar stands still for minutes


@dataclass(frozen=True)
class Limits:
    """As the `env` settings of these names."""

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
    limits = limits or Limits(pool.env.max_steps, pool.env.stuck_after)
    watch = StuckWatch(limits.stuck_after, inline=pool.env.instant)
    turns: list[Turn] = []
    ending: Ending | None = None
    final: Done | Fail | None = None
    async with agent.playing(), pool.lease(task, on) as slot:
        desktop, started = slot.desktop, time.monotonic()
        with slot.meter:
            first = seen = await desktop.reset(task)
        told = replace(task, instruction=desktop.instruction(task))
        try:
            while ending is None:
                turn = await agent.act(Context(told, tuple(turns), seen, (*seed, len(turns)), temperature, desktop))
                if turn is None:
                    ending = "no_action"
                    break
                turn = as_offered(turn, desktop)
                turns = agent.recorded(turns, turn)
                with slot.meter:
                    seen, final = await carry_out(desktop, turn.action, turn.observation)
                if final:
                    ending = "done" if isinstance(final, Done) else "fail"
                elif desktop.finished:
                    ending = "verdict"
                elif len(turns) >= limits.max_steps:
                    ending = "max_steps"
                elif await watch.stuck(turns, seen):
                    ending = "stuck"
            with slot.meter:
                reward = await checked_score(desktop, told, final)
        except Fault as fault:
            fault.frame = fault.frame or first
            if fault.cause == AGENT_FAULT and not acted(turns):
                slot.left_nothing(task)
            raise
        episode = Episode(told, tuple(turns), reward, ending, desktop.name, time.monotonic() - started)
        slot.accept(task, episode)
        agent.scored(episode)
    if episode.seconds > _NEWSWORTHY_SECONDS:
        log.info("%s on %s: reward %g in %d turns.", task.id, episode.desktop, reward, len(turns))
    return episode
