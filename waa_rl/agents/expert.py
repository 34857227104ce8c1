"""An env's scripted expert, as an agent."""

from collections.abc import Sequence
from dataclasses import replace

from waa_rl.agents.base import Agent, Context
from waa_rl.envs import Env
from waa_rl.episode import Task, Turn
from waa_rl.errors import UserError

_USE_DEMONSTRATIONS = "Set it to a folder of demonstrations, or to a run with successful episodes."


class Expert(Agent):
    async def act(self, context: Context) -> Turn | None:
        desktop = context.desktop
        if not (action := await desktop.expert(context.task)):
            return None
        turn = Turn.scripted(context.observation, action, "expert", desktop.expert_reasoning(), desktop.expert_places())
        return replace(turn, problem="it is a mistake, made to show a recovery") if desktop.expert_erred() else turn


def require_expert(key: str, env: Env, tasks: Sequence[Task], fix: str = _USE_DEMONSTRATIONS) -> None:
    if (lacking := [task.id for task in tasks if not env.has_expert(task)]) or not tasks:
        which = f" for {', '.join(lacking[:5])}" if lacking else ""
        raise UserError(f"{key}=expert: this env has no scripted expert{which}. {fix}")
