"""The night's first teaching, from the teacher's collection or from the user's demonstrations."""

import logging
import math
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from waa_rl.config.schema import Config, PolicyConfig, listed
from waa_rl.data.demonstrations import Dataset
from waa_rl.envs import TaskSet
from waa_rl.errors import UserError
from waa_rl.modes.overnight.demonstrating import Collecting
from waa_rl.modes.overnight.recipe import NO_TIME, Recipe
from waa_rl.modes.overnight.stage import Stage, hours, start
from waa_rl.modes.sft import Teach
from waa_rl.preflight.checks import check
from waa_rl.preflight.speeds import Cost
from waa_rl.rollout.meanwhile import Idle, Meanwhile
from waa_rl.runs.collection import counts_in
from waa_rl.runs.run_directory import read_config, read_optional, read_summary
from waa_rl.runs.taught import taught_in_words
from waa_rl.settings import Sources

log = logging.getLogger(__name__)

_SAVE_EVERY = 20
_OF_THE_ROOM = 0.8
_LABELLED_SHARE = 1 / 8  # of overnight.episodes, for each side, where no collection has labelled screens


def teaching_settings(recipe: Recipe, folder: Path, policy: PolicyConfig, data: Sources, max_hours: float) -> Config:
    night, config = recipe.config, recipe.settings(folder, "sft", policy)
    rate, half_life = night.overnight.teach_lr, night.overnight.teach_lr_half_life
    trainer = replace(config.trainer, lr=rate, lr_half_life=half_life, save_every=_SAVE_EVERY, max_hours=max_hours)
    return replace(config, trainer=trainer, sft=replace(night.sft, data=data, epochs=recipe.epochs))


class Teaching(Stage):
    name = "teach"

    def __init__(self, recipe: Recipe, collecting: Collecting) -> None:
        super().__init__(recipe)
        self._collecting = collecting
        self.meanwhile: list[Meanwhile] = []
        """What the desktops do during the stage, one after another."""

    def why_not(self) -> str:
        if not self.config.sft.files and self._collecting.reason_to_skip():
            return "There are no demonstrations."
        if self.night.done("collect") and not read_summary(self._collecting.folder)["successes"]:
            return "No episode of the teacher succeeded."
        return ""

    def purpose(self) -> str:
        return f"Teach {', '.join(self.config.sft.files) or 'their successes'}."

    def check(self) -> None:
        config = self._settings(NO_TIME)
        # What is collected does not exist yet, so the night's own folder stands in for it.
        stand_in = replace(config, sft=replace(config.sft, data=str(self.night.path)), grounding=self.config.grounding)
        check(Teach().job(stand_in, self.folder))
        Teach().check_machine(Teach().job(config, self.folder))

    def forecast(self, room: Cost) -> Cost:
        sft, speeds = self.config.sft, self.recipe.speeds()
        if sft.files:
            turns = read_optional(self.night.path / "demonstrations.json").get("taught_turns", 0)
        elif self.night.done("collect"):
            turns = sum(counts.turns for counts in counts_in(self._collecting.folder).values())
        else:
            episodes = self._collecting.forecast(self.recipe.room("collect")).episodes
            turns = episodes * (self._collecting.scripted_turns() or speeds.turns)
        each = sft.batch_size * speeds.training
        steps = max(
            1, min(math.ceil(self.recipe.epochs * turns / (sft.turns or 1)), int(_OF_THE_ROOM * room.seconds / each))
        )
        return Cost(steps * each, 0, steps)

    def run(self, room: Cost) -> str:
        async def meanwhile(idle: Idle) -> None:
            for work in self.meanwhile:
                await work(idle)

        mode = Teach(self.recipe.tasks, meanwhile if self.meanwhile else None)
        start(mode, self._settings(hours(_OF_THE_ROOM * room.seconds)), self.folder)
        return taught_in_words(self.folder, read_config(self.folder), read_summary(self.folder))

    @property
    def _data(self) -> Sources:
        return self.config.sft.data if self.config.sft.files else str(self._collecting.folder)

    def _settings(self, max_hours: float) -> Config:
        config = teaching_settings(self.recipe, self.folder, self.recipe.student(), self._data, max_hours)
        grounding = replace(config.grounding, screens=self.config.grounding.screens)
        if not grounding.screens and not self.config.sft.files and self._collecting.labels_screens:
            grounding = replace(grounding, screens=str(self._collecting.folder))
        if cap := self.config.overnight.episodes:
            most = int(_LABELLED_SHARE * cap)
            grounding = replace(
                grounding, episodes=min(grounding.episodes, most), eval_episodes=min(grounding.eval_episodes, most)
            )
        return replace(config, grounding=grounding)

    @cached_property
    def to_rehearse(self) -> list[str]:
        """What later training rehearses of this stage's data. Ask only once the stage is over."""
        if self.config.curriculum.rehearsal or not self.night.done(self.name):
            return listed(self.config.curriculum.rehearsal)
        try:
            config = self.settings("sft", self.recipe.student())
            Dataset(
                "What was taught",
                self._data,
                replace(config, sft=replace(config.sft, task_dir=self.config.sft.task_dir)),
                self.recipe.tasks or TaskSet([], []),
            )
        except (
            UserError
        ) as error:  # sft.held_out teaches what may not be rehearsed, and training is still worth its hours.
            log.warning("The first demonstrations are not rehearsed. %s", error)
            return []
        return listed(self._data)
