"""Plays a task once, and keeps what a template is made from: the actions, the widgets, and the states."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from waa_rl.actions import types as a
from waa_rl.agents import Agent, Context
from waa_rl.agents.base import AgentWrapper
from waa_rl.envs.linux import LinuxDesktop, LinuxEnv, Widget
from waa_rl.envs.pool import Pool
from waa_rl.envs.state.compare import Change, compare
from waa_rl.envs.state.files import State, Stored
from waa_rl.envs.state.noise import Noise
from waa_rl.envs.state.settings import are_settings
from waa_rl.episode import Ending, Turn
from waa_rl.limits import MAX_STEPS
from waa_rl.rollout.play import play_unscored


class Refusal(Exception):
    """Says why a recording makes no template."""


@dataclass(frozen=True)
class Act:
    action: a.Action
    reasoning: str
    widgets: Sequence[Widget]
    """Those on the screen just before it. They are read only for an action that points."""


@dataclass(frozen=True)
class Recording:
    instruction: str
    acts: list[Act]
    ending: Ending
    before: State
    after: State
    noise: Noise
    lost: str
    """What an expert looked for in vain."""

    def is_settings(self, path: str) -> bool:
        file = self.after.get(path)
        return path in self.noise.settings or (isinstance(file, Stored) and are_settings(path, file.data))

    def changes(self) -> list[Change]:
        return compare(self.before, self.after, self.noise, list(filter(self.is_settings, self.after)))

    def typed(self) -> list[str]:
        return [act.action.text for act in self.acts if isinstance(act.action, a.Type)]


class _Watching(AgentWrapper):
    def __init__(self, agent: Agent) -> None:
        super().__init__(agent)
        self.screens: list[list[Widget]] = []
        """One for each turn that points. An agent may merge its other turns."""

    async def act(self, context: Context) -> Turn | None:
        turn = await self._agent.act(context)
        assert isinstance(context.desktop, LinuxDesktop)
        if turn and a.points_of(turn.action):
            self.screens.append(await context.desktop.widgets())
        return turn


async def record(agent: Agent, env: LinuxEnv, instruction: str, variant: int, temperature: float = 0.0) -> Recording:
    """`env` has one template, which gives the start. `variant` decides where the window opens."""
    env = replace(env, desktops_=1, max_steps=MAX_STEPS - 1, stuck_after=0)
    task = replace(env.variant(env.local_tasks().train[0], variant, held_out=False), instruction=instruction)
    watching = _Watching(agent)
    async with Pool(env) as pool:
        episode = await play_unscored(watching, task, pool, temperature, lambda _: None)
        (desktop,) = pool.desktops
        assert isinstance(desktop, LinuxDesktop)
        await desktop.score(task, a.Done())
    assert desktop.result is not None and desktop.result.variant is not None
    played, screens, acts = desktop.result.variant, iter(watching.screens), list[Act]()
    for turn in episode.turns:
        widgets = next(screens) if a.points_of(turn.action) else []
        parts = (part for part in a.parts_of(turn.action) if not isinstance(part, a.Done | a.Fail))
        acts += (Act(part, turn.reasoning, widgets) for part in parts)
    state, noise = desktop.result.state, played.platform.noise
    return Recording(instruction, acts, episode.ending, played.start, state, noise, desktop.expert_lost)
