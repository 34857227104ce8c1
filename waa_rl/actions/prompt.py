"""The one prompt builder: supervised training, RL and evaluation all show a model the same thing."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from PIL import Image

from waa_rl.actions.dialects import DIALECTS, Frame
from waa_rl.actions.types import Action, Point, Size, points_of


@dataclass(frozen=True)
class Prompt:
    """The text that goes with one screenshot, and the size at which that screenshot is shown."""

    system: str
    user: str
    image_size: Size
    blank: bool = False

    def messages(self, control_tokens: Iterable[str] = ()) -> list[dict[str, Any]]:
        """Chat messages. A control token inside task or model text is split by a zero-width space."""
        user = self.user
        if pattern := "|".join(re.escape(token) for token in control_tokens if token[1:] and token in user):
            user = re.sub(f"(?=(?:{pattern}))(.)", "\\1\u200b", user)
        system = [{"role": "system", "content": [{"type": "text", "text": self.system}]}]
        content = [{"type": "text", "text": user}, {"type": "image"}]
        return [*(system if self.system else []), {"role": "user", "content": content}]

    def picture(self, screenshot: Image.Image) -> Image.Image:
        if self.blank:
            return Image.new("RGB", self.image_size)
        return screenshot.resize(self.image_size, Image.Resampling.BICUBIC)


@dataclass(frozen=True)
class PromptBuilder:
    """Writes prompts and reads replies for one policy. The fields are the `policy` settings of these names."""

    dialect: str
    max_pixels: int
    pixel_multiple: int
    history: int
    describe_actions: bool
    blank_screen: bool = False

    def frame(self, screen: Size, pointer: Point | None = None) -> Frame:
        return Frame(screen, self._shown_size(screen), pointer)

    def _shown_size(self, screen: Size) -> Size:
        """A size that Qwen's processors leave alone, so that we know which pixels the model answers in."""
        unit = self.pixel_multiple
        columns, rows = (max(1, round(length / unit)) for length in screen)
        budget = self.max_pixels // unit**2
        if columns * rows > budget:
            shrink = math.sqrt(screen[0] * screen[1] / self.max_pixels)
            columns, rows = (min(max(1, int(length / shrink / unit)), budget) for length in screen)
        return columns * unit, rows * unit

    def build(self, instruction: str, past: Sequence[Action | None], screen: Size) -> Prompt:
        """`past` holds the episode's actions so far, with None for an invalid turn."""
        frame = self.frame(screen)
        lines = [f"Task: {instruction}"]
        if self.history and past:
            lines.append("Your recent actions:")
            for number, action in list(enumerate(past, 1))[-self.history :]:
                lines.append(f"{number}. {self._recall(action, frame)}")
        system = DIALECTS[self.dialect].describe(frame) if self.describe_actions else ""
        return Prompt(system, "\n".join(lines) + "\n", frame.shown, self.blank_screen)

    def _recall(self, action: Action | None, frame: Frame) -> str:
        if action is None:
            return "(not a valid action; nothing happened)"
        if any(x >= frame.screen[0] or y >= frame.screen[1] for x, y in points_of(action)):
            return "(an action from before the screen changed size)"
        return DIALECTS[self.dialect].render(action, frame).replace("\n", "")

    def parse(self, reply: str, screen: Size, pointer: Point | None = None) -> Action:
        return DIALECTS[self.dialect].parse(reply, self.frame(screen, pointer))

    def render(self, action: Action, screen: Size) -> str:
        return DIALECTS[self.dialect].render(action, self.frame(screen))
