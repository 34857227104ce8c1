"""Gives a group that wholly failed something to learn from: a stored success, or else a demonstration."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from waa_rl.backends.standalone.daemon import RolloutDaemon
from waa_rl.backends.standalone.demonstrations import Example, of_expert, of_folder
from waa_rl.episode import Episode, Group, Reply, Task, Turn
from waa_rl.errors import UserError
from waa_rl.policy.policy import Policy
from waa_rl.tracking.state import State
from waa_rl.tracking.successes import SuccessStore

log = logging.getLogger(__name__)

_KEY = "curriculum.demonstrations"


class Replay:
    def __init__(self, daemon: RolloutDaemon, policy: Policy, run: Path, state: State) -> None:
        self._daemon, self._policy, self._state = daemon, policy, state
        self._settings = settings = daemon.config.curriculum
        self._store = SuccessStore(run, state.successes, settings.replay_mb * 2**20)
        self._demonstrations: dict[str, list[list[Example]]] = defaultdict(list)
        if settings.demonstrations == "expert":
            of_expert(_KEY, daemon.config.env, daemon.tasks.train[0])
        elif settings.demonstrations:
            self._read(settings.demonstrations)

    def _read(self, folder: str) -> None:
        tasks = self._daemon.tasks
        for examples in of_folder(_KEY, folder, tasks.train, tasks.held_out):
            self._demonstrations[examples[0].instruction.strip()].append(examples)
        covered = sum(task.instruction.strip() in self._demonstrations for task in tasks.train)
        if not covered:
            raise UserError(
                f"{_KEY}={folder}: no demonstration has the instruction of a training task. "
                "Copy it word for word from mode=tasks."
            )
        log.info("%d of %d training tasks have a demonstration.", covered, len(tasks.train))

    def rescue(self, group: Group) -> Group:
        """The success joins the failures and replaces none, so no VM time is thrown away."""
        if not group.episodes or any(episode.reward for episode in group.episodes):
            return group
        if self._daemon.pool.leaks(group.task):  # it may have been paid for what an earlier episode left
            self._store.forget(group.task)
        found = self._store.get(group.task) or self._demonstration(group.task)
        return replace(group, episodes=(*group.episodes, found)) if found else group

    def remember(self, groups: Sequence[Group]) -> None:
        """Keep each task's shortest success from its latest group that had one, as the nearest to today's policy."""
        for number, group in enumerate(groups if self._settings.replay else ()):
            if self._daemon.pool.leaks(group.task):
                self._store.forget(group.task)
            elif successes := [episode for episode in group.episodes if episode.success]:
                self._store.put(min(successes, key=lambda episode: len(episode.turns)), self._state.step + 1, number)

    def tidy(self) -> None:
        self._store.tidy()

    def _demonstration(self, task: Task) -> Episode | None:
        if self._settings.demonstrations == "expert":
            examples = of_expert(_KEY, self._daemon.config.env, task)
        elif choices := self._demonstrations.get(task.instruction.strip()):
            examples = choices[self._state.step % len(choices)]
        else:
            return None
        return Episode(task, tuple(map(self._turn, examples)), 1.0, "done", "demonstration", replayed=True)

    def _turn(self, example: Example) -> Turn:
        seen, policy = example.observation(), self._policy
        text = policy.builder.render(example.action, seen.size)
        reply = Reply(text, self._daemon.sampler.model.call(lambda: policy.tokens_of(text)))
        return Turn(seen, policy.builder.build(example.instruction, example.past, seen.size), reply, example.action)
