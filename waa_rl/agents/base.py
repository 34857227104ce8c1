"""The interface between `play` and an agent."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass

from waa_rl.actions import InvalidAction
from waa_rl.actions import types as a
from waa_rl.actions.layout import reasoning_of
from waa_rl.envs import Desktop
from waa_rl.episode import POLICY, Episode, Observation, Query, Reply, Seed, Task, Turn, screens_shown
from waa_rl.errors import UserError
from waa_rl.models.prompt_builder import PromptBuilder, Step


class AgentStopped(UserError):
    """The agent has stopped without a fault: its budget is spent, or the person has left."""


class Skipped(Exception):
    """The agent throws its episode away, and asks a collection for another task."""


@dataclass(frozen=True)
class Context:
    """An episode so far. An agent keeps nothing of its own between turns, so one can play many episodes at once."""

    task: Task
    turns: tuple[Turn, ...]
    observation: Observation
    seed: Seed  # for this turn alone
    temperature: float
    desktop: Desktop
    """Lets an expert inspect the desktop's state. Only `play` may act on it."""


class Agent(ABC):
    at_once: int | None = None
    """The most episodes that it plays side by side, if there is a limit."""

    @abstractmethod
    async def act(self, context: Context) -> Turn | None:
        """The next turn, or None to have the episode scored as it stands. Raises Fault if the machinery fails."""

    def playing(self) -> AbstractAsyncContextManager[object]:
        """Return a context that spans an episode and its lease. Entering it may wait, or raise AgentStopped."""
        return nullcontext()

    def recorded(self, turns: Sequence[Turn], turn: Turn) -> list[Turn]:
        return [*turns, turn]

    def scored(self, episode: Episode) -> None:
        """Called before the episode is stored. It may still raise Discarded or Skipped."""
        return

    def clear_cache(self) -> None:
        """Drop whatever earlier episodes have left that could change a later reply."""
        return


class AgentWrapper(Agent):
    """Adds something to another agent's `act`, and leaves its episodes and its record of turns to it."""

    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self.at_once = agent.at_once

    def playing(self) -> AbstractAsyncContextManager[object]:
        return self._agent.playing()

    def recorded(self, turns: Sequence[Turn], turn: Turn) -> list[Turn]:
        return self._agent.recorded(turns, turn)


class PromptedAgent(Agent):
    """A model that is shown a prompt and answers in its dialect, wherever it runs."""

    def __init__(self, builder: PromptBuilder) -> None:
        self.builder = builder

    @abstractmethod
    async def reply(self, query: Query, context: Context) -> Reply: ...

    def query(self, task: Task, turns: Sequence[Turn], seen: Observation, *, own: bool = True) -> Query:
        """Build the query that follows `turns`, rewriting them in this model's dialect unless they are its `own`."""
        if self.builder.native and not own:  # another's invalid reply has no translation, and changed nothing
            turns = [turn for turn in turns if turn.action]
        return query_of(self.builder, task, turns, seen, own=own)

    async def act(self, context: Context) -> Turn:
        query = self.query(context.task, context.turns, context.observation)
        return turn_of(self.builder, query, await self.reply(query, context))


def why_not_offered(action: a.Action | None, desktop: Desktop) -> str:
    """Explain why the desktop cannot carry out the action, or return "" if it can."""
    for part in a.parts_of(action):
        if isinstance(part, a.ExtraAction) and not isinstance(part, desktop.extra_actions):
            return f"this desktop does not offer {a.name_of(part)}"
    return ""


def query_of(
    builder: PromptBuilder, task: Task, turns: Sequence[Turn], seen: Observation, *, own: bool = True
) -> Query:
    steps = [
        Step(t.action, t.observation.size, t.reasoning, t.reply.text if own else None, t.reply.places) for t in turns
    ]
    prompt = builder.build(task.instruction, steps, seen.size)
    return Query(prompt, seen, screens_shown(prompt, turns))


def turn_of(builder: PromptBuilder, query: Query, reply: Reply) -> Turn:
    seen, action, problem = query.observation, None, ""
    try:
        action = builder.parse(reply.text, seen.size, seen.cursor, reply.places)
    except InvalidAction as error:
        problem = str(error)
    return Turn(seen, query.prompt, reply, action, problem, POLICY, reasoning_of(reply.text), query.earlier)
