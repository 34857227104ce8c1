"""Gives a group that wholly failed something to learn from: a stored success, or else a demonstration."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from waa_rl.backends.standalone.daemon import RolloutDaemon
from waa_rl.backends.standalone.demonstrations import Example, of_expert, of_folder
from waa_rl.config.schema import EXPERT, Config
from waa_rl.envs import TaskSet
from waa_rl.episode import Episode, Group, Reply, Task, Turn
from waa_rl.errors import UserError
from waa_rl.policy.policy import Policy
from waa_rl.tracking.state import State
from waa_rl.tracking.successes import SuccessStore

log = logging.getLogger(__name__)

_KEY = "curriculum.demonstrations"


Demonstrations = Mapping[str, list[list[Example]]]


def by_instruction(config: Config, tasks: TaskSet) -> Demonstrations:
    """Those in the folder that `curriculum.demonstrations` names, if it does."""
    found: dict[str, list[list[Example]]] = {}
    if (folder := config.curriculum.demonstrations) in (None, EXPERT):
        return found
    for examples in of_folder(_KEY, str(folder), tasks.train, tasks.held_out):
        found.setdefault(examples[0].instruction.strip(), []).append(examples)
    covered = sum(task.instruction.strip() in found for task in tasks.train)
    if not covered:
        raise UserError(
            f"{_KEY}={folder}: no demonstration has the instruction of a training task. "
            "Copy it word for word from mode=tasks."
        )
    log.info("%d of %d training tasks have a demonstration.", covered, len(tasks.train))
    return found


class Replay:
    def __init__(
        self, daemon: RolloutDaemon, policy: Policy, run: Path, state: State, demonstrations: Demonstrations
    ) -> None:
        self._daemon, self._policy, self._state, self._demonstrations = daemon, policy, state, demonstrations
        self._settings = settings = daemon.config.curriculum
        self._store = SuccessStore(run, state.successes, settings.replay_mb * 2**20)

    async def rescue(self, group: Group) -> Group:
        """The success joins the failures and replaces none, so no VM time is thrown away."""
        if not group.episodes or any(episode.reward for episode in group.episodes):
            return group
        task, aside = group.task, self._daemon.sampler.model.aside
        if self._daemon.pool.leaks(task):  # it may have been paid for what an earlier episode left
            self._store.forget(task)
        found = await aside(lambda: self._store.get(task)) if self._settings.replay else None
        if not found and (examples := await self._demonstration(task)):
            turns = await aside(lambda: tuple(map(self._turn, examples)))
            found = Episode(task, turns, 1.0, "done", "demonstration", replayed=True)
        if not found:
            return group
        return replace(group, episodes=(*group.episodes, replace(found, task=group.episodes[0].task)))

    def remember(self, groups: Sequence[Group]) -> None:
        """Keep each task's shortest success from its latest group that had one, as the nearest to today's policy."""
        for number, group in enumerate(groups if self._settings.replay else ()):
            if self._daemon.pool.leaks(group.task):
                self._store.forget(group.task)
            elif successes := [episode for episode in group.episodes if episode.success]:
                self._store.put(min(successes, key=lambda episode: len(episode.turns)), self._state.step + 1, number)

    def tidy(self) -> None:
        self._store.tidy()

    async def _demonstration(self, task: Task) -> list[Example]:
        if self._settings.demonstrations == EXPERT:
            return await of_expert(self._daemon.pool, task)
        choices = self._demonstrations.get(task.instruction.strip(), [[]])
        return choices[self._state.step % len(choices)]

    def _turn(self, example: Example) -> Turn:
        seen, policy = example.observation(), self._policy
        text = policy.builder.render(example.action, seen.size)
        reply = Reply(text, self._daemon.sampler.model.call(lambda: policy.tokens_of(text)))
        return Turn(seen, policy.builder.build(example.instruction, example.past, seen.size), reply, example.action)
