"""`collect.labels=true`: a teacher's episodes give labelled screens too, and names for its clicks."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from weakref import WeakKeyDictionary

from waa_rl.actions.types import Action, Point, points_of
from waa_rl.agents import Agent, Context
from waa_rl.agents.base import AgentWrapper
from waa_rl.data.grounding import screens
from waa_rl.data.grounding.labels import fair, label_at
from waa_rl.episode import Episode, Label, Observation, Turn


class Labelling(AgentWrapper):
    def __init__(self, teacher: Agent, folder: Path) -> None:
        super().__init__(teacher)
        self._folder = folder
        self._labels: WeakKeyDictionary[Observation, list[Label]] = WeakKeyDictionary()
        self._number = max((int(path.stem) + 1 for path in screens.episode_paths(folder, "train")), default=0)

    async def act(self, context: Context) -> Turn | None:
        labels = fair(await context.desktop.labels(), context.observation.image)
        turn = await self._agent.act(context)
        if turn is None:
            return None
        self._labels[turn.observation] = labels
        if turn.reply.places or not turn.action:
            return turn
        return replace(turn, reply=replace(turn.reply, places=_named(turn.action, labels)))

    def scored(self, episode: Episode) -> None:
        """Store the episode's labelled screens, which are valid whether or not the teacher succeeded."""
        observations = [turn.observation for turn in episode.turns]
        seen = [(one, self._labels[one]) for one in observations if self._labels.get(one)]
        screens.write_episode(screens.episode_path(self._folder, "train", self._number), episode.task, "", seen)
        self._number += 1
        self._agent.scored(episode)


def _named(action: Action, labels: Sequence[Label]) -> dict[str, Point]:
    hits = [(label_at(point, labels), point) for point in points_of(action)]
    return {label.name: point for label, point in hits if label}
