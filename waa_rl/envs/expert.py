"""Letting an env's scripted expert play an episode."""

from collections.abc import Sequence
from dataclasses import dataclass

from waa_rl.actions import Action, Done, Fail
from waa_rl.envs.base import Desktop, Env
from waa_rl.envs.session import checked_score
from waa_rl.episode import Observation, Task
from waa_rl.errors import UserError

_MOST_TURNS = 50  # after which an expert is taken to be going round in circles


@dataclass(frozen=True)
class Demonstration:
    instruction: str
    steps: list[tuple[Observation, Action]]
    reward: float


def require_expert(key: str, env: Env, tasks: Sequence[Task]) -> None:
    if (lacking := [task.id for task in tasks if not env.has_expert(task)]) or not tasks:
        which = f" for {', '.join(lacking[:5])}" if lacking else ""
        raise UserError(
            f"{key}=expert: this env has no scripted expert{which}. "
            "Set it to a folder of demonstrations, or to a run with successful episodes."
        )


async def demonstrate(desktop: Desktop, task: Task) -> Demonstration:
    """It is scored like any episode: an expert can be wrong."""
    seen, steps = await desktop.reset(task), list[tuple[Observation, Action]]()
    instruction, final = desktop.instruction(task), None
    while len(steps) < _MOST_TURNS and not desktop.finished and (action := await desktop.expert(task)):
        steps.append((seen, action))
        if isinstance(action, Done | Fail):
            final = action
            break
        seen = await desktop.step(action)
    return Demonstration(instruction, steps, await checked_score(desktop, task, final))
