"""The `curriculum` settings at work: which task comes next, and what joins a group that wholly failed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from waa_rl.concurrency import off_loop
from waa_rl.config.schema import EXPERT, Config
from waa_rl.envs.pool import Pool
from waa_rl.episode import Episode, Group, Task
from waa_rl.rollout import schedule
from waa_rl.rollout.focus import Focus
from waa_rl.rollout.groups import demonstrate
from waa_rl.rollout.hints import plan_of
from waa_rl.tracking.successes import SuccessStore


@dataclass(frozen=True)
class Demonstrations:
    """What the `curriculum` settings name in files."""

    joining: Mapping[str, Sequence[Episode]] = field(default_factory=dict)
    """By instruction."""
    hinting: Mapping[str, Sequence[Episode]] = field(default_factory=dict)
    """By instruction, and by task id."""


def _wholly_failed(group: Group) -> bool:
    return bool(group.episodes) and not any(episode.reward for episode in group.episodes)


class Curriculum:
    def __init__(self, config: Config, pool: Pool, successes: SuccessStore, demonstrations: Demonstrations) -> None:
        self._settings, self._seed = config.curriculum, config.seed
        self._pool, self._successes, self._demonstrations = pool, successes, demonstrations
        self._focus = Focus()

    def choose(self, tasks: Sequence[Task], index: int) -> Task:
        settings = self._settings
        if not settings.focus:
            return schedule.task_in_turn(tasks, self._pool, self._seed, index)
        return schedule.task_in_focus(
            tasks, self._pool, self._seed, index, self._focus, revisit=settings.revisit, retry=settings.retry
        )

    async def review(self, played: Sequence[Group], step: int) -> list[Group]:
        """Take note of the groups that follow `step` updates, and return them as they should be learnt."""
        groups = [await self._rescue(group, step) for group in played]
        if self._settings.replay:
            await off_loop(partial(self._remember, played, step + 1), inline=self._pool.env.instant)
        for group in groups if self._settings.focus else ():
            self._focus.note(group)
        return groups

    async def plan(self, group: Group, index: int) -> str:
        """For a group that wholly failed, and that no stored success will join. Empty if there is none to give."""
        if not (self._settings.hints and _wholly_failed(group)) or await self._stored_success(group.task):
            return ""
        task, hinting = group.episodes[0].task, self._demonstrations.hinting
        if self._settings.hints == EXPERT:
            shown = await demonstrate(group.task, self._pool)
        else:
            choices = hinting.get(task.instruction.strip()) or hinting.get(task.id)
            shown = choices[index % len(choices)] if choices else None
        return plan_of(shown, task) if shown else ""

    def state_dict(self) -> dict[str, Any]:
        return self._focus.state_dict() | self._successes.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._focus.load_state_dict(state)
        self._successes.load_state_dict(state)

    async def _rescue(self, group: Group, step: int) -> Group:
        """A stored success, or else a demonstration, joins the failures. It replaces none, so no VM time is lost."""
        if not _wholly_failed(group):
            return group
        played = group.episodes[0].task
        found = await self._stored_success(played)
        if not found and (shown := await self._demonstration(group.task, step)):
            found = replace(shown, task=played, replayed=True)
        return replace(group, episodes=(*group.episodes, found)) if found else group

    async def _stored_success(self, task: Task) -> Episode | None:
        if not self._settings.replay or self._pool.leaks(task):
            return None
        return await off_loop(partial(self._successes.get, task), inline=self._pool.env.instant)

    async def _demonstration(self, task: Task, step: int) -> Episode | None:
        if self._settings.demonstrations == EXPERT:
            return await demonstrate(task, self._pool)
        choices = self._demonstrations.joining.get(task.instruction.strip())
        return choices[step % len(choices)] if choices else None

    def _remember(self, groups: Sequence[Group], step: int) -> None:
        """Keep each task's shortest success from its latest group that had one, as the nearest to today's policy."""
        for number, group in enumerate(groups):
            if self._pool.leaks(group.task):  # it may have been paid for what an earlier episode left
                self._successes.forget(group.task)
            elif successes := [episode for episode in group.episodes if episode.success]:
                self._successes.put(min(successes, key=lambda episode: len(episode.turns)), step, number)
        self._successes.prune()
