"""A policy whose model writes the text that it aims at, and is told which words of its task are on the screen."""

from collections.abc import Sequence
from typing import Any

from waa_rl.actions.dialects.spaces import Places
from waa_rl.config.schema import HardwareConfig, PolicyConfig
from waa_rl.episode import Observation, Reply
from waa_rl.models.families.reader import DIALECT
from waa_rl.policy.pointer.policy import SparsePolicy
from waa_rl.policy.reader.finding import Reader


class ReadingPolicy(SparsePolicy):
    def __init__(
        self, model: Any, processor: Any, settings: PolicyConfig, hardware: HardwareConfig, base_fingerprint: str = ""
    ) -> None:
        super().__init__(model, processor, settings, hardware, base_fingerprint)
        self._reader = Reader()

    def task_text(self, instruction: str, screen: Observation) -> str:
        # Stored models depend on this wording.
        shown = [] if self.settings.blank_screen else self._reader.shown_of(instruction, screen)
        return f"{instruction}\nHere: {'; '.join(shown) or 'nothing'}"

    def places_in(self, reply: Reply, screens: Sequence[Observation]) -> Places:
        phrases = [] if self.settings.blank_screen else DIALECT.names_in(reply.text)
        return {phrase: point for phrase in phrases if (point := self._reader.find(phrase, screens))}

    def own_names(self, places: Places, screens: Sequence[Observation]) -> Places:
        return {self._reader.phrase_for(name, point, screens): point for name, point in places.items()}
