"""The pointer's family: SmolVLM names what it aims at, as in `click Save`, and a small head finds that name."""

import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from typing import ClassVar

from waa_rl.actions import types as a
from waa_rl.actions.dialects.base import Frame
from waa_rl.actions.dialects.calls import Calls
from waa_rl.actions.dialects.spaces import Fractions
from waa_rl.actions.dialects.syntax import Arguments, quote, take_text
from waa_rl.actions.types import InvalidAction, Point
from waa_rl.models.families import smolvlm

_KEYS = {"": "on", "end_": "to"}


class Names(Calls):
    """The commonest actions are phrases, and the rest are calls. A point with no name is written as two fractions.

    After a space, unlike after a quote, a word has the tokens that it has in the task, so a small model can copy it.
    """

    uses_names = True
    aimed: ClassVar = {"click": "click", "double-click": "double_click", "right-click": "right_click", "hover": "move"}
    """The verbs that take a name, with the kinds of their actions."""

    def _phrase(self, text: str) -> re.Match[str] | None:
        return re.fullmatch(rf"({'|'.join(self.aimed)}|type|enter|press) (\S(?:.*\S)?)|done", text)

    def names_in(self, reply: str) -> list[str]:
        """The names that must be found on the screen before `reply` can be parsed."""
        # Parsing looks up each name in the frame, and this mapping records them.
        looked_up: dict[str, Point] = defaultdict(lambda: (0, 0))
        with suppress(InvalidAction):
            self.parse(reply, Frame((1, 1), (1, 1), places=looked_up))
        return list(looked_up)

    def describe(self, frame: Frame, *, complete: bool = False) -> str:
        named = 'In place of x and y, name what you aim at: CLICK(on="Save"), DRAG(on="a.txt", to="Trash").'
        return f"{super().describe(frame, complete=complete)} {named}"

    def _read(self, reply: str, frame: Frame) -> a.Action:
        if not (phrase := self._phrase(reply.strip())):
            return super()._read(reply, frame)
        verb, rest = phrase.groups()
        match verb:
            case None:
                return a.Done()
            case "type" | "enter":
                return a.Type(rest + "\n" * (verb == "enter"))
            case "press":
                return self._build("key", {"key": rest}, frame)
        return self._build(self.aimed[verb], {"on": rest}, frame)

    def render(self, action: a.Action, frame: Frame) -> str:
        phrase = _as_phrase(action, frame, self.aimed)
        return phrase if phrase.isprintable() and self._phrase(phrase) else self._as_call(action, frame)

    def _read_point(self, arguments: Arguments, prefix: str, frame: Frame) -> Point:
        if _KEYS[prefix] not in arguments:
            return super()._read_point(arguments, prefix, frame)
        if not (name := take_text(arguments, _KEYS[prefix])).strip():
            raise InvalidAction("the name is empty")
        try:
            return frame.places[name]
        except KeyError:
            raise InvalidAction("the name was not found on the screen") from None

    def _write_point(self, point: Point, prefix: str, frame: Frame) -> str:
        for name, place in frame.places.items():
            if place == point:
                return f"{_KEYS[prefix]}=" + quote(name, '"')
        return super()._write_point(point, prefix, frame)


def _as_phrase(action: a.Action, frame: Frame, aimed: dict[str, str]) -> str:
    match action:
        case a.Done(""):
            return "done"
        case a.Key(keys):
            return "press " + "+".join(keys)
        case a.Type(text):
            return "enter " + text[:-1] if text.endswith("\n") else "type " + text
    for verb, kind in aimed.items():
        for name, place in frame.places.items():
            if kind == a.name_of(action) and place in a.points_of(action):
                return f"{verb} {name}"
    return ""


DIALECT = Names(Fractions())
HEAD_FILE = "pointer.safetensors"

FAMILY = replace(
    smolvlm.FAMILY,
    name="names",
    tuned_from="smolvlm",
    dialect=DIALECT,
    settings={**smolvlm.FAMILY.settings, "dialect": "names"},
    models={},
    policy_class="waa_rl.policy.pointer.policy.PointingPolicy",
    head_file=HEAD_FILE,
    screen=(640, 480),  # Small text must stay readable in one tile of 512 pixels.
)
