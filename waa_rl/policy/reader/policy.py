"""A policy whose model writes the text that it aims at, and is told which words of its task are on the screen."""

import random
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from waa_rl.actions.dialects.spaces import Places
from waa_rl.config.schema import HardwareConfig, PolicyConfig
from waa_rl.episode import Episode, Observation, Query, Reply, Seed, Turn
from waa_rl.models.families.reader import DIALECT
from waa_rl.policy.pointer.pages import practice_words
from waa_rl.policy.pointer.policy import SparsePolicy
from waa_rl.policy.reader.finding import Reader, bare_name

_RENAMED = 1 / 2  # of the names that a taught turn shares with its task
_LONGER = 1 / 8  # of their words become two
_COMMON_TOKENS = 12_000


def _alone(name: str) -> str:
    return rf"(?<!\w){re.escape(name)}(?!\w)"


class ReadingPolicy(SparsePolicy):
    def __init__(
        self, model: Any, processor: Any, settings: PolicyConfig, hardware: HardwareConfig, base_fingerprint: str = ""
    ) -> None:
        super().__init__(model, processor, settings, hardware, base_fingerprint)
        self._reader = Reader()

    def with_remark(self, query: Query, instruction: str) -> Query:
        """The remark comes last, where a small model heeds it best. Stored models depend on its wording."""
        shown = [] if self.settings.blank_screen else self._reader.shown_of(instruction, query.observation)
        after = f"{query.prompt.after.rstrip()}\nHere: {'; '.join(shown) or 'nothing'}"
        return replace(query, prompt=replace(query.prompt, after=after))

    def renamed(self, turn: Turn, episode: Episode, seed: Seed) -> Turn:
        """An application has so few labels that a model would learn each by heart, and never learn to copy one."""
        rng, instruction = random.Random(repr(seed)), episode.task.instruction
        clicked = {bare_name(name) for one in episode.turns for name in one.reply.places}
        names = sorted((name for name in clicked if re.search(_alone(name), instruction)), key=lambda n: (-len(n), n))
        others = {name: self._invented(name, rng) if rng.random() < _RENAMED else name for name in names}
        if not names or turn.prompt.history:
            return turn
        pattern = re.compile("|".join(map(_alone, names)))
        after, text = (pattern.sub(lambda found: others[found[0]], one) for one in (turn.prompt.after, turn.reply.text))
        reply = replace(turn.reply, text=text, token_ids=self.tokens_of(text))
        return replace(turn, prompt=replace(turn.prompt, after=after), reply=reply)

    @cached_property
    def _words(self) -> list[str]:
        tokenizer = self.processor.tokenizer
        return practice_words(tokenizer.batch_decode([[token] for token in range(min(len(tokenizer), _COMMON_TOKENS))]))

    def _invented(self, name: str, rng: random.Random) -> str:
        """A name in the style of `name`, with its small words and punctuation."""

        def other(word: re.Match[str]) -> str:
            new = " ".join(rng.choices(self._words, k=1 + (rng.random() < _LONGER)))
            return new.title() if word[0][0].isupper() else new

        return re.sub(r"[^\W\d]{4,}", other, name)

    def places_in(self, reply: Reply, screens: Sequence[Observation]) -> Places:
        phrases = [] if self.settings.blank_screen else DIALECT.names_in(reply.text)
        return {phrase: point for phrase in phrases if (point := self._reader.find(phrase, screens))}

    def own_names(self, places: Places, screens: Sequence[Observation]) -> Places:
        return {self._reader.phrase_for(name, point, screens): point for name, point in places.items()}
