"""`policy.prompt=native`: the chat in which each family's maker shows its model an episode. The words are ours."""

import re
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

from waa_rl.actions.dialects import Dialect, Frame
from waa_rl.actions.messages import Message
from waa_rl.actions.types import Size

_REASONING = (
    re.compile(r"\A\s*<think(?:ing)?>(.*?)</think(?:ing)?>", re.DOTALL),
    re.compile(r"\A((?:(?!<tool_call>|^Action:).)*?)</think>", re.DOTALL | re.MULTILINE),  # the prompt opened it
    re.compile(r"^Thought:(.*?)^Action[:\uff1a]", re.DOTALL | re.MULTILINE),
    re.compile(r"\A\s*(?:Action:|Thought:)?(.*?)<tool_call>", re.DOTALL),
)


def reasoning_of(reply: str) -> str:
    """What a reply in any dialect says before its action."""
    for pattern in _REASONING:
        if found := pattern.search(reply):
            if text := found[1].strip():
                return text
            reply = reply[found.end() :]
    return ""


class Recalled(NamedTuple):
    """An earlier step."""

    number: int
    reply: str
    summary: str
    """One line."""
    image: Size | None
    """None once its screenshot is no longer shown."""


class Layout:
    """Steps whose screenshots are shown are whole turns. Each older one is a line in the first of them."""

    thinking: ClassVar[bool] = False
    """Whether the reply begins inside a <think> block."""
    always_reasons: ClassVar[bool] = False
    keeps_replies: ClassVar[bool] = False
    """Whether a step's reply stays whole once its screenshot has gone."""

    def rules(self, dialect: Dialect, frame: Frame) -> str:
        return dialect.describe(frame, complete=True)

    def reply(self, reasoning: str, call: str) -> str:
        """A demonstrated step, as the model would have written it."""
        return call

    def as_history(self, reply: str) -> str:
        return reply

    def chat(self, rules: str, task: str, steps: Sequence[Recalled], image: Size) -> tuple[str, list[Message]]:
        """The system text and the messages. `task` is empty where `rules` already holds it."""
        whole = [step for step in steps if step.image or self.keeps_replies]
        older = [f"Step {step.number}: {step.summary}" for step in steps[: len(steps) - len(whole)]]
        lines = ["Choose the next action.", *([f"Task: {task}"] if task else [])]
        request = "\n\n".join([*lines, "\n".join(["Earlier steps:", *(older or ["None"])])])
        first, *later = [*(step.image for step in whole), image]
        messages = [self._first(request, first)]
        for step, following in zip(whole, later, strict=True):
            messages += [Message("assistant", step.reply), self._later(following)]
        return rules, messages

    def _first(self, request: str, image: Size | None) -> Message:
        return Message("user", "", image, f"\n{request}")

    def _later(self, image: Size | None) -> Message:
        return Message("user", "", image)


class Qwen25(Layout):
    def reply(self, reasoning: str, call: str) -> str:
        return f"{reasoning}\n{call}" if reasoning else call


class Qwen3(Layout):
    always_reasons = True

    def rules(self, dialect: Dialect, frame: Frame) -> str:
        return (
            f"{super().rules(dialect, frame)}\nBefore the call, write one line that starts with "
            '"Action:" and says in a short sentence what the call does. Write nothing else. '
            "When the task is finished, or cannot be done, call terminate."
        )

    def reply(self, reasoning: str, call: str) -> str:
        return f"Action: {' '.join(reasoning.split())}\n{call}"


class GuiOwl(Qwen3):
    def _first(self, request: str, image: Size | None) -> Message:
        return Message("user", request, image)


class Qwen35(Qwen3):
    """Every reply stays, and each later screenshot is the tool's response."""

    keeps_replies = True

    def _later(self, image: Size | None) -> Message:
        gone = "" if image else "(This screenshot is no longer shown.)"
        return Message("user", f"<tool_response>\n{gone}", image, "\n</tool_response>")


class UiTars(Layout):
    """The rules and the task are the first user turn. Every reply stays, and each screenshot is a turn."""

    always_reasons = True
    keeps_replies = True

    def reply(self, reasoning: str, call: str) -> str:
        return self.as_history(f"Thought: {reasoning}\n{call}")

    def as_history(self, reply: str) -> str:
        """With the box tokens, which decoding leaves out."""
        return re.sub(r"(?<=_box=')\([\d, ]+\)", r"<|box_start|>\g<0><|box_end|>", reply)

    def chat(self, rules: str, task: str, steps: Sequence[Recalled], image: Size) -> tuple[str, list[Message]]:
        messages = [Message("user", _with_task(rules, task))]
        for step in steps:
            messages += [Message("user", "", step.image)] if step.image else []
            messages.append(Message("assistant", step.reply))
        return "", [*messages, Message("user", "", image)]


class UiVenus(Layout):
    """The task is in the system turn. Every reply stays, and a screenshot that has gone leaves an empty turn."""

    thinking = True
    always_reasons = True
    keeps_replies = True

    def reply(self, reasoning: str, call: str) -> str:
        return f"{reasoning}</think>\n{call}"

    def as_history(self, reply: str) -> str:
        """The prompt had opened the block."""
        return f"<think>{reply}" if "</think>" in reply and not reply.lstrip().startswith("<think>") else reply

    def chat(self, rules: str, task: str, steps: Sequence[Recalled], image: Size) -> tuple[str, list[Message]]:
        messages = []
        for step in steps:
            label = "An earlier screenshot:\n" if step.image else ""
            messages += [Message("user", label, step.image), Message("assistant", step.reply)]
        return _with_task(rules, task), [*messages, Message("user", "The current screenshot:\n", image)]


def _with_task(rules: str, task: str) -> str:
    return "\n\n".join(filter(None, (rules, task and f"Task: {task}")))


LAYOUTS: dict[str, Layout] = {
    "calls": Layout(),
    "names": Layout(),
    "qwen2_5_vl": Qwen25(),
    "qwen3_vl": Qwen3(),
    "qwen3_5": Qwen35(),
    "gui_owl_1_5": GuiOwl(),
    "ui_tars": UiTars(),
    "ui_tars_1000": UiTars(),
    "ui_venus_2": UiVenus(),
}
"""By dialect."""
