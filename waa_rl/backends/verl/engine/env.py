"""Our desktops as a VAGEN image env. VAGEN makes one object for each episode."""

import asyncio
import json
import re
from collections.abc import AsyncGenerator, Mapping
from typing import Any

from pydantic import TypeAdapter

from waa_rl.actions.prompt import PromptBuilder
from waa_rl.algo import schedule
from waa_rl.backends.verl.layout import FORMAT
from waa_rl.config.parse import import_class
from waa_rl.envs import Env, TaskSet
from waa_rl.envs.pool import Pool
from waa_rl.envs.session import Session
from waa_rl.episode import Episode, Reply, Task
from waa_rl.errors import UserError

Obs = dict[str, Any]


class Desktops:
    """The pool and the tasks, which all episodes of a process share."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        values = dict(settings)
        cls: type[Env] = import_class("env._target_", values.pop("_target_"), Env)
        self.env = TypeAdapter(cls).validate_python(values)
        self.pool = Pool(self.env)
        self._tasks: asyncio.Task[TaskSet] | None = None
        self._chosen: dict[tuple[int, int], Task] = {}

    async def tasks(self) -> TaskSet:
        self._tasks = self._tasks or asyncio.create_task(self._connect())
        return await asyncio.shield(self._tasks)

    async def _connect(self) -> TaskSet:
        await self.pool.check()
        return await self.env.tasks()

    async def task(self, seed: int, index: int, *, held_out: bool) -> Task:
        tasks = await self.tasks()
        if held_out:
            return schedule.evaluation_variant(self.env, tasks.held_out, index)
        if (seed, index) not in self._chosen:  # kept, as the usable tasks may change before a group's retries
            task = schedule.task_in_turn(tasks.train, self.pool, seed, index)
            self._chosen[seed, index] = schedule.training_variant(self.env, task, seed, index)
        return self._chosen[seed, index]


_desktops: dict[str, Desktops] = {}


def desktops_for(settings: Mapping[str, Any]) -> Desktops:
    key = json.dumps(settings, sort_keys=True)
    if key not in _desktops:
        _desktops[key] = Desktops(settings)
    return _desktops[key]


def _without_markers(text: str) -> str:
    return re.sub("<(?=(?:image|video)>)", "<\u200b", text)


class DesktopEnv:
    """Holds a lease from `reset` until the episode is scored, raises, or is closed. A Fault is raised, never paid 0."""

    task: Task
    session: Session

    def __init__(self, env_config: Mapping[str, Any]) -> None:
        if env_config["format"] != FORMAT:
            raise UserError(f"The env spec has format {env_config['format']}. Run waa-rl again to rewrite it.")
        self.episode: Episode | None = None
        self.held_out: bool = env_config["held_out"]
        self.desktops = desktops_for(env_config["env"])
        self._seed = env_config["seed"]
        self._builder = PromptBuilder(**env_config["prompt"])
        self._turns: AsyncGenerator[None, Reply] | None = None

    async def _play(self) -> AsyncGenerator[None, Reply]:
        """A generator, so that one `async with` spans VAGEN's separate calls and ends even if it is abandoned."""
        async with self.desktops.pool.lease(self.task) as slot:
            self.session = slot.session(self.task, self._builder)
            await self.session.start()
            while not (episode := await self.session.advance((yield))):
                pass
            self.episode = slot.accept(episode)
        yield

    async def reset(self, seed: int) -> tuple[Obs, dict[str, Any]]:
        await self.close()
        self.episode = None
        self.task = await self.desktops.task(self._seed, int(seed), held_out=self.held_out)
        self._turns = self._play()
        await anext(self._turns)
        return self._observation(), {"task": self.task.id}

    async def system_prompt(self) -> Obs:
        return {"obs_str": _without_markers(self.session.prompt.system)}

    async def step(self, action_str: str | Reply) -> tuple[Obs, float, bool, dict[str, Any]]:
        assert self._turns is not None
        await self._turns.asend(Reply(action_str) if isinstance(action_str, str) else action_str)
        if self.episode is None:
            return self._observation(), 0.0, False, {"success": False}
        return {"obs_str": ""}, self.episode.reward, True, {"success": self.episode.success}

    async def close(self) -> None:
        if self._turns is not None:
            await self._turns.aclose()

    def _observation(self) -> Obs:
        """`prompt` is for our agent loop, which needs no markers and so leaves the text exactly as it is."""
        prompt = self.session.prompt
        return {
            "obs_str": f"{_without_markers(prompt.user)}<image>",
            "multi_modal_input": {"<image>": [prompt.picture(self.session.observation.image)]},
            "prompt": prompt,
        }
