"""One episode on one desktop, a turn at a time: prompt, parse, act, and score after the last turn."""

import time
from dataclasses import replace

from waa_rl.actions import Done, Fail, InvalidAction
from waa_rl.actions.prompt import Prompt, PromptBuilder
from waa_rl.envs.base import Desktop
from waa_rl.envs.meter import Meter
from waa_rl.envs.stuck import StuckWatch
from waa_rl.episode import Ending, Episode, Fault, Observation, Reply, Task, Turn


async def checked_score(desktop: Desktop, task: Task, final_action: Done | Fail | None) -> float:
    reward = await desktop.score(task, final_action)
    if not 0 <= reward <= 1:  # also catches NaN
        raise Fault("score", f"the score of {task.id} was {reward}, which is not between 0 and 1")
    return float(reward)


class Session:
    """Call `start`, then `advance` with a reply to `prompt` and `observation` until it returns the episode."""

    observation: Observation
    prompt: Prompt

    def __init__(
        self,
        desktop: Desktop,
        task: Task,
        builder: PromptBuilder,
        max_steps: int,
        watch: StuckWatch | None = None,
        meter: Meter | None = None,
    ) -> None:
        self._watch = watch
        self._meter = meter or Meter()
        self.turns: list[Turn] = []
        self._desktop = desktop
        self._task = task
        self._builder = builder
        self._max_steps = max_steps
        self._started = time.monotonic()

    async def start(self) -> None:
        with self._meter:
            first = await self._desktop.reset(self._task)
        self._task = replace(self._task, instruction=self._desktop.instruction(self._task))
        self._show(first)

    def _show(self, observation: Observation) -> None:
        past = [turn.action for turn in self.turns]
        self.observation = observation
        self.prompt = self._builder.build(self._task.instruction, past, observation.size)

    async def advance(self, reply: Reply) -> Episode | None:
        seen = self.observation
        try:
            action, problem = self._builder.parse(reply.text, seen.size, seen.pointer), ""
        except InvalidAction as error:
            action, problem = None, str(error)
        self.turns.append(Turn(seen, self.prompt, reply, action, problem))
        try:
            if isinstance(action, Done | Fail):
                return await self._finish(action, "done" if isinstance(action, Done) else "fail")
            with self._meter:
                self._show(seen if action is None else await self._desktop.step(action))
            if self._desktop.finished:
                return await self._finish(None, "verdict")
            if len(self.turns) >= self._max_steps:
                return await self._finish(None, "max_steps")
            stuck = self._watch and await self._watch.stuck(self.turns, self.observation)
            return await self._finish(None, "stuck") if stuck else None
        except Fault as fault:
            fault.frame = fault.frame or self.turns[0].observation
            raise

    async def _finish(self, final: Done | Fail | None, ending: Ending) -> Episode:
        with self._meter:
            reward = await checked_score(self._desktop, self._task, final)
        seconds = time.monotonic() - self._started
        return Episode(self._task, tuple(self.turns), reward, ending, self._desktop.name, seconds)
