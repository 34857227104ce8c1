"""A scripted expert's steps. The desktop finds each target in its accessibility tree."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, get_args

from waa_rl.actions.keys import split_chord
from waa_rl.actions.types import Action, Direction, InvalidAction, Point, from_record
from waa_rl.envs.templates.source import Node
from waa_rl.errors import brief
from waa_rl.limits import MAX_NOTCHES, MAX_STEPS, MAX_WAIT

STATES = ("checked", "selected", "enabled")
TOP_WINDOW = "top window"
"""The role of the window in front, as the window manager sees it. It needs no accessibility tree."""

_TARGETED = ("click", "double_click", "triple_click", "right_click", "middle_click", "move", "mouse_down", "mouse_up")
_CHORDS = ("key", "key_down", "key_up")
_KINDS = (*_TARGETED, "drag", "scroll", "type", *_CHORDS, "wait", "done", "fail")
_ACTION_KEYS = (*_KINDS, "keys")
_STEP_KEYS = (*_ACTION_KEYS, "to", "on", "notches", "why", "mistake")
_EXTRAS = {"drag": (("to",), ()), "scroll": (("on",), ("notches",))}
"""The keys that a kind of step needs, and those that it may have."""


@dataclass(frozen=True)
class Target:
    """A widget. Every field that is given must match."""

    name: str | None = None
    role: str | None = None
    text: str | None = None
    cell: str | None = None
    inside: "Target | None" = None
    nth: int | None = None
    """Which match to take, counted from 1, or from the end if negative."""
    at: tuple[float, float] = (0.5, 0.5)
    """Where in its box to aim, as fractions of the width and height."""
    line: str | None = None
    """One whole line of its text."""
    neighbour: bool = False
    """Whether to aim at the next widget of the same kind beside the match. Only the audit asks for that."""
    beside: "Target | None" = None
    """Another widget that lies on the same line of the screen, such as the name in a table's row."""
    states: tuple[tuple[str, bool], ...] = ()
    """Those of `STATES` that it must have, or lack."""

    def __str__(self) -> str:
        parts = {"name": self.name, "role": self.role, "text": self.text, "line": self.line}
        parts |= {"cell": self.cell, "nth": str(self.nth) if self.nth else None}
        others = {"in": self.inside, "beside": self.beside} | {name: str(on).lower() for name, on in self.states}
        own = [f"{key}: {value}" for key, value in (parts | others).items() if value is not None]
        return "{" + ", ".join(own) + "}"


@dataclass(frozen=True)
class Step:
    kind: str
    why: str = ""
    targets: tuple[Target, ...] = ()
    details: dict[str, Any] = field(default_factory=dict, hash=False)
    is_mistake: bool = False
    """It is played, so that the next steps can show a recovery, but it is not taught."""

    def action(self, *points: Point) -> Action:
        """Return the step's action, given the points at which its targets were found."""
        coordinates = zip(("x", "y", "end_x", "end_y"), (value for point in points for value in point), strict=False)
        return from_record({"type": self.kind, **dict(coordinates), **self.details})


def read_target(node: Node) -> Target:
    if node.is_text:
        return Target(node.filled())
    fields = node.fields(["name", "role", "text", "line", "cell", "in", "beside", "nth", "at", "point", *STATES])
    if "point" in fields:
        node.fields(["point"])
        return Target(role=TOP_WINDOW, at=_fractions(fields["point"], "`point` is two fractions of the top window"))
    if not fields.keys() & {"name", "role", "text", "line", "cell"}:
        raise node.error("a target needs a name, role, text, line, cell or point.")
    name, role, text, cell = (fields[key].text() if key in fields else None for key in ("name", "role", "text", "cell"))
    if cell is not None and not re.fullmatch("[A-Za-z]{1,3}[1-9][0-9]*", cell):
        raise fields["cell"].error(f"{brief(cell)} is no cell. Write one address, as B5.")
    nth = fields["nth"].whole(-1000, 1000) if "nth" in fields else None
    if nth == 0:
        raise fields["nth"].error("`nth` counts from 1, or from -1 for the last.")
    at = _fractions(fields["at"], "`at` is two fractions of the widget's box") if "at" in fields else (0.5, 0.5)
    inside, beside = (read_target(fields[key]) if key in fields else None for key in ("in", "beside"))
    line = fields["line"].filled() if "line" in fields else None
    states = tuple((state, fields[state].flag()) for state in STATES if state in fields)
    return Target(name, role, text, cell and cell.upper(), inside, nth, at, line, beside=beside, states=states)


def _fractions(node: Node, meaning: str) -> tuple[float, float]:
    found = [part.number(0, 1) for part in node.items()]
    if len(found) != 2:
        raise node.error(f"{meaning}, as [0.9, 0.5].")
    return found[0], found[1]


def read_shown(node: Node) -> tuple[Target, ...]:
    """One entry of `shows`: a target, or several of which one must be seen."""
    if node.is_text or node.is_list or "any_of" not in (key.written.casefold() for key, _ in node.pairs()):
        return (read_target(node),)
    choices = node.fields(["any_of"])["any_of"]
    if not choices.value:
        raise choices.error("`any_of` lists targets, of which one must be on the last screen.")
    return tuple(map(read_target, choices.items()))


def read_steps(node: Node, *, reasons: bool) -> list[Step]:
    if not node.value or len(node.items()) >= MAX_STEPS:
        raise node.error(f"an expert has 1 to {MAX_STEPS - 1} steps.")
    steps = [_step(item, reasons) for item in node.items()]
    for item, step in zip(node.items()[:-1], steps, strict=False):
        if step.kind in ("done", "fail"):
            raise item.error(f"`{step.kind}` ends the episode, so it must be the last step.")
    return steps


def finished(steps: list[Step]) -> tuple[Step, ...]:
    ends = steps and steps[-1].kind in ("done", "fail")
    return tuple(steps) if ends else (*steps, Step("done", "Everything that the task asks for is done."))


def turns_needed(steps: Sequence[Step]) -> int:
    """Count the turns. A last `done` counts only if it answers, as an episode is scored when its turns run out."""
    is_spare = bool(steps) and steps[-1].kind == "done" and not steps[-1].details.get("answer")
    return len(steps) - 1 if is_spare else len(steps)


def _step(node: Node, reasons: bool) -> Step:
    if node.is_text:
        raise node.error("a step is an action and its reason, as `- key: ctrl+s` with `why: ...` on the next line.")
    fields = node.fields(_STEP_KEYS)
    written = [key for key in fields if key in _ACTION_KEYS]
    if len(written) != 1:
        where = fields[written[1]] if written else node
        raise where.error(f"a step has one action, and this has {len(written)}. Begin each step with a dash.")
    kind = "key" if written == ["keys"] else written[0]
    value = fields[written[0]]
    needed, allowed = _EXTRAS.get(kind, ((), ()))
    if needed or fields.keys() != {*written, "why"}:  # Most steps are just an action and its reason.
        node.fields([*written, *needed, *allowed, "why", "mistake"], [*needed, "why"] if reasons else needed)
    aimed = [value] if kind in (*_TARGETED, "drag") else []
    aimed += [fields[key] for key in needed]
    details: dict[str, Any] = {}
    if kind == "scroll":
        details["direction"] = value.choice("direction", get_args(Direction))
        if "notches" in fields:
            details["notches"] = fields["notches"].whole(1, MAX_NOTCHES)
    elif kind == "type":
        details["text"] = value.text()
    elif kind in _CHORDS:
        details["keys"] = [key for item in value.items() for key in split_chord(item.filled())]
    elif kind == "wait" and value.value:
        details["seconds"] = value.number(0, MAX_WAIT)
    elif kind == "done":
        details["answer"] = value.text()
    why = " ".join(fields["why"].filled().split()) if "why" in fields else ""
    step = Step(kind, why, tuple(map(read_target, aimed)), details, "mistake" in fields and fields["mistake"].flag())
    try:
        if details:  # An action that only points cannot be invalid.
            step.action(*[(0, 0)] * len(aimed))
    except InvalidAction as error:
        raise value.error(f"{str(error)[:100]}.") from None
    return step
