"""The one prompt builder: supervised training, RL and evaluation all show a model the same thing."""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from PIL import Image

from waa_rl.actions.dialects import DIALECTS, Frame
from waa_rl.actions.dialects.spaces import Places
from waa_rl.actions.layouts import LAYOUTS, Recalled, reasoning_of
from waa_rl.actions.messages import Message
from waa_rl.actions.types import Action, InvalidAction, Point, Size, points_of

TASK_SLOTS = ("instruction", "user_task", "task")
SLOTS = (*TASK_SLOTS, "width", "height")
"""What a user's system text may name in braces."""

NO_REASON_GIVEN = "I take the next step of the task."
"""Stands where a format needs reasoning and a demonstration has none. It gives nothing of the action away."""

SUMMARY_LENGTH = 240
"""In bytes, which bound tokens in any script."""

_INVALID = "(not a valid action; nothing happened)"


@dataclass(frozen=True)
class Prompt:
    """A chat that ends with the current screenshot, which is shown at `image_size` between `user` and `after`."""

    system: str
    user: str
    image_size: Size
    blank: bool = False
    after: str = ""
    history: tuple[Message, ...] = ()
    """The messages between the system's and the last."""
    thinking: bool = False
    """Whether the reply begins inside a <think> block."""
    prefill: str = ""
    """The start of a demonstrated reply, which is shown and not taught."""

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> "Prompt":
        """From its fields as JSON gives them back."""
        history = (Message(**m | {"image": m["image"] and tuple(m["image"])}) for m in record.get("history", ()))
        return cls(**{**record, "image_size": tuple(record["image_size"]), "history": tuple(history)})

    @property
    def chat(self) -> tuple[Message, ...]:
        return *self.history, Message("user", self.user, self.image_size, self.after)

    @property
    def image_sizes(self) -> list[Size]:
        """Oldest first."""
        return [message.image for message in self.chat if message.image]

    def messages(self, control_tokens: Collection[str] = ()) -> list[dict[str, Any]]:
        """For a chat template. A control token inside task or model text is split by a zero-width space."""
        system = [Message("system", self.system)] if self.system else []
        return [message.as_dict(control_tokens) for message in (*system, *self.chat)]

    def transcript(self) -> str:
        """For a reader: all but the system text."""
        if not (self.history or self.after):
            return self.user
        return "\n".join(f"[{message.role}] {message.written('<screenshot>')}" for message in self.chat)

    def picture(self, screenshot: Image.Image, size: Size | None = None) -> Image.Image:
        if self.blank:
            return Image.new("RGB", size or self.image_size)
        return screenshot.resize(size or self.image_size, Image.Resampling.BICUBIC)


@dataclass(frozen=True)
class Step:
    """An earlier turn of the episode."""

    action: Action | None
    """None for an invalid turn."""
    screen: Size
    reasoning: str = ""
    reply: str | None = None
    """None if another acted, so that it must be put in this model's words."""
    places: Places = field(default_factory=dict, hash=False)


@dataclass(frozen=True)
class PromptBuilder:
    """Writes prompts and reads replies for one policy. The fields are the `policy` settings of these names."""

    dialect: str
    max_pixels: int
    pixel_multiple: int
    history: int | None
    describe_actions: bool
    blank_screen: bool = False
    prompt: str = "plain"
    screenshots: int = 1
    system_prompt: str | None = None

    @property
    def native(self) -> bool:
        return self.prompt == "native"

    @property
    def most_screens(self) -> int:
        return self.screenshots if self.native else 1

    @property
    def most_steps(self) -> int:
        """That a prompt recalls."""
        usual = 100 if self.native else 5
        return max(usual if self.history is None else self.history, self.most_screens - 1)

    @property
    def screen_first(self) -> bool:
        """Whether first turns with different tasks are alike up to the end of their screenshot."""
        one, other = (replace(self.build(task, [], (64, 64)), after="") for task in "ab")
        return one == other

    def frame(self, screen: Size, pointer: Point | None = None, places: Places | None = None) -> Frame:
        return Frame(screen, self._shown_size(screen), pointer, {} if places is None else places)

    def _shown_size(self, screen: Size) -> Size:
        """A size that Qwen's processors leave alone, so that we know which pixels the model answers in."""
        unit = self.pixel_multiple
        columns, rows = (max(1, round(length / unit)) for length in screen)
        budget = self.max_pixels // unit**2
        if columns * rows > budget:
            shrink = math.sqrt(screen[0] * screen[1] / self.max_pixels)
            columns, rows = (min(max(1, int(length / shrink / unit)), budget) for length in screen)
        return columns * unit, rows * unit

    def build(self, instruction: str, past: Sequence[Step | Action | None], screen: Size) -> Prompt:
        """`past` is the episode so far. The prompt shows the screens of its last steps, and then the current one."""
        frame = self.frame(screen)
        steps = [one if isinstance(one, Step) else Step(one, screen) for one in past]
        recalled = list(enumerate(steps, 1))[max(0, len(steps) - self.most_steps) :]
        rules = self._rules(instruction, frame)
        if not self.native:
            lines = [f"Task: {instruction}", *(["Your recent actions:"] if recalled else [])]
            lines += [f"{number}. {self._recall(step, frame)}" for number, step in recalled]
            return Prompt(rules, "\n".join(lines) + "\n", frame.shown, self.blank_screen)
        layout, first_shown = LAYOUTS[self.dialect], len(steps) + 2 - self.screenshots
        told = any(f"{{{slot}}}" in (self.system_prompt or "") for slot in TASK_SLOTS)
        earlier = [self._recalled(number, step, shown=number >= first_shown) for number, step in recalled]
        system, (*history, last) = layout.chat(rules, "" if told else instruction, earlier, frame.shown)
        return Prompt(system, last.text, frame.shown, self.blank_screen, last.after, tuple(history), layout.thinking)

    def _rules(self, instruction: str, frame: Frame) -> str:
        dialect = DIALECTS[self.dialect]
        if self.system_prompt is not None:
            width, height = map(str, dialect.space.extent(frame))
            values = dict.fromkeys(TASK_SLOTS, instruction) | {"width": width, "height": height}
            return re.sub(r"\{(\w+)\}", lambda slot: values.get(slot[1], slot[0]), self.system_prompt)
        if not self.describe_actions:
            return ""
        return LAYOUTS[self.dialect].rules(dialect, frame) if self.native else dialect.describe(frame)

    def _recalled(self, number: int, step: Step, *, shown: bool) -> Recalled:
        frame, reply = self.frame(step.screen), step.reply
        if reply is None:
            parts = self.demonstrated(step.action, step.screen, step.reasoning, step.places) if step.action else ()
            reply = "".join(parts) or _INVALID
        said = " ".join(reasoning_of(reply).split()) if step.action else ""
        summary = said if said not in ("", NO_REASON_GIVEN) else self._recall(step, frame)
        if len(encoded := summary.encode(errors="replace")) > SUMMARY_LENGTH:
            summary = encoded[:SUMMARY_LENGTH].decode(errors="ignore") + "..."
        return Recalled(number, LAYOUTS[self.dialect].as_history(reply), summary, frame.shown if shown else None)

    def _recall(self, step: Step, frame: Frame) -> str:
        if (action := step.action) is None:
            return _INVALID
        if any(x >= frame.screen[0] or y >= frame.screen[1] for x, y in points_of(action)):
            return "(an action from before the screen changed size)"
        return DIALECTS[self.dialect].recall(action, replace(frame, places=step.places))

    def parse(self, reply: str, screen: Size, pointer: Point | None = None, places: Places | None = None) -> Action:
        return DIALECTS[self.dialect].parse(reply, self.frame(screen, pointer, places))

    def names_in(self, reply: str, screen: Size) -> list[str]:
        """What must be found on the screen before `reply` can be parsed."""
        asked: Places = defaultdict(lambda: (0, 0))
        with suppress(InvalidAction):
            self.parse(reply, screen, places=asked)
        return list(asked)

    def render(self, action: Action, screen: Size, places: Places | None = None) -> str:
        return DIALECTS[self.dialect].render(action, self.frame(screen, places=places))

    def demonstrated(
        self, action: Action, screen: Size, reasoning: str = "", places: Places | None = None
    ) -> tuple[str, str]:
        """Another's step as this model's reply, in two parts: what is only shown, and what is taught.

        Teaching a bare action would train a reasoning model out of its format, and teaching a stock sentence would
        train it to say nothing else. So where there is no reasoning, a stock sentence is shown.
        """
        call, layout = self.render(action, screen, places), LAYOUTS[self.dialect]
        if not self.native:
            return "", call
        reply = layout.reply(reasoning.strip(), call)
        with suppress(InvalidAction):  # reasoning that quotes a call may change what the reply means
            if reasoning.strip() and self.parse(reply, screen, None, places) == self.parse(call, screen, None, places):
                return "", reply
        if not layout.always_reasons:
            return "", call
        opening = layout.reply(NO_REASON_GIVEN, "")
        return opening, layout.reply(NO_REASON_GIVEN, call).removeprefix(opening)
