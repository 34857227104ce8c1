"""Turns recorded actions into an expert's steps, which aim at widgets and not at points."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from waa_rl.actions import types as a
from waa_rl.authoring.capture.parameters import Parameters, holds
from waa_rl.authoring.capture.recording import Act, Refusal
from waa_rl.envs.linux.widgets import Widget, find, lineage
from waa_rl.envs.templates.steps import TOP_WINDOW, Target

_HOLDERS = ("frame", "dialog", "window", "panel", "filler", "scroll pane", "viewport", "layered pane", "split pane")
_CAPTIONS = ("label", "static", "image", "icon")
_PRESSED = ("button", "toggle button", "link", "check box", "radio button", "page tab", "menu item", "table cell")
_CHOICES = ("check box", "radio button", "check menu item", "radio menu item", "combo box", "spin button")
_AREAS = ("text", "paragraph", "slider", "scroll bar", "drawing area", "canvas", "document web", "table", "tree table")
"""In these it matters where the click lands."""
_MAX_LINE_HEIGHT, _MAX_NTH = 48, 50
_ARROWS_WIDTH = 64  # The arrows of a spin button are no widgets of their own.
_VERBS = {"mouse_down": "press on", "mouse_up": "release on", "move": "move to", "scroll": "scroll in"}


def _area(widget: Widget) -> int:
    return (widget.box[2] - widget.box[0]) * (widget.box[3] - widget.box[1])


def widget_at(point: a.Point, widgets: Sequence[Widget], *, takes_words: bool = False) -> Widget | None:
    """The smallest widget there. A caption stands for the control that it is part of."""
    under = [one for one in widgets if one.holds(point) and one.role not in (*_HOLDERS, TOP_WINDOW)]
    under = [one for one in under if takes_words or one.role != "word"]
    if not under:
        return None
    smallest = min(under[::-1], key=lambda one: ("menu item" not in one.role, _area(one)))
    controls = (one for one in lineage(smallest)[::-1] if one.role in _PRESSED and one.name and one.holds(point))
    return next(controls, smallest) if smallest.role in _CAPTIONS else smallest


def makes_a_choice(acts: Sequence[Act]) -> bool:
    """Whether a box was ticked, or a value was chosen from a list."""
    hit = (widget_at(point, act.widgets) for act in acts for point in a.points_of(act.action))
    return any(one.role in _CHOICES for widget in hit for one in lineage(widget))


def _ways_to_name(widget: Widget, widgets: Sequence[Widget], values: Sequence[str]) -> Iterator[Target]:
    """From the way that is likeliest to hold in another variant. `values` are the parameters that name a row."""
    is_asked = any(holds(widget.name, value) for value in values)
    anchors = (one for one in widgets if one.name in values and one.is_level_with(widget) and one.role != "word")
    anchor = None if is_asked else next(anchors, None)
    is_repeated = sum((one.name, one.role) == (widget.name, widget.role) for one in widgets) > 1
    if anchor and (is_repeated or widget.role in ("table cell", "section") or not widget.name):
        beside = Target(anchor.name)
        if widget.name and is_repeated and widget.role != "table cell":
            yield Target(widget.name, beside=beside)
        yield from (Target(role=widget.role, beside=beside, nth=nth) for nth in range(1, _MAX_NTH))
    if widget.name:
        yield Target(widget.name)
        yield Target(widget.name, widget.role)
        holders = (one for one in lineage(widget.parent)[::-1] if one.name)
        yield from (Target(widget.name, widget.role, inside=Target(one.name, one.role)) for one in holders)
    yield Target(widget.name or None, widget.role)
    yield from (Target(widget.name or None, widget.role, nth=nth) for nth in range(2, _MAX_NTH))


def _fractions(widget: Widget, point: a.Point) -> tuple[float, float]:
    left, top, right, bottom = widget.box
    x, y = (point[0] - left) / max(1, right - left - 1), (point[1] - top) / max(1, bottom - top - 1)
    return round(x, 3), round(y, 3)


def target_for(widget: Widget, widgets: Sequence[Widget], values: Sequence[str] = ()) -> Target | None:
    return next((one for one in _ways_to_name(widget, widgets, values) if find(one, widgets) is widget), None)


def _target(action: a.Action, point: a.Point, widgets: Sequence[Widget], values: Sequence[str]) -> Target:
    widget = widget_at(point, widgets, takes_words=isinstance(action, a.DoubleClick | a.TripleClick | a.RightClick))
    if widget and (target := target_for(widget, widgets, values)):
        is_area = widget.role in _AREAS and (widget.role != "text" or widget.box[3] - widget.box[1] > _MAX_LINE_HEIGHT)
        is_off_centre = widget.role == "spin button" and widget.box[2] - point[0] < _ARROWS_WIDTH
        return replace(target, at=_fractions(widget, point)) if is_area or is_off_centre else target
    window = next((one for one in widgets if one.role == TOP_WINDOW and one.holds(point)), None)
    if window is None:
        raise Refusal(f"the point {point} is on no widget, and outside the window in front")
    return Target(role=TOP_WINDOW, at=_fractions(window, point))


def written_target(target: Target, params: Parameters) -> Any:
    at = [f"{part:g}" for part in target.at]
    if target.role == TOP_WINDOW:
        return {"point": at}
    parts = {
        "name": target.name and params.asked(target.name),
        "role": target.role,
        "in": target.inside and written_target(target.inside, params),
        "beside": target.beside and written_target(target.beside, params),
        "nth": target.nth and str(target.nth),
        "at": at if target.at != (0.5, 0.5) else None,
    }
    given = {key: value for key, value in parts.items() if value} | {k: str(on).lower() for k, on in target.states}
    return given["name"] if given.keys() == {"name"} else given


def _in_words(target: Target) -> str:
    what = target.name or ("that place" if target.role == TOP_WINDOW else f"the {target.role}")
    return f"{what} beside {target.beside.name}" if target.beside else what


def expert_steps(acts: Sequence[Act], params: Parameters) -> list[dict[str, Any]]:
    steps: list[dict[str, Any]] = []
    for act in acts:
        action, kind = act.action, a.name_of(act.action)
        targets = [_target(action, point, act.widgets, params.data_values) for point in a.points_of(action)]
        aimed = [written_target(target, params) for target in targets]
        why = f"I {_VERBS.get(kind, kind.replace('_', '-'))} {' to '.join(map(_in_words, targets))}."
        match action:
            case a.Type(text):  # A template's text may have a line end or a tab only as its last character.
                for piece in re.findall(r"[^\n\t]*[\n\t]|[^\n\t]+", text):
                    why = act.reasoning or f"I type {piece.strip() or 'a key'}."
                    steps.append({"type": params.asked(piece), "why": params.asked(" ".join(why.split()))})
                continue
            case a.Key(keys) | a.KeyDown(keys) | a.KeyUp(keys):
                chord = "+".join(keys)
                step, why = {kind: chord.replace("$", "$$")}, f"I {'release' if kind == 'key_up' else 'press'} {chord}."
            case a.Wait(seconds):
                step, why = {"wait": f"{seconds:g}"}, "I wait."
            case a.Scroll(direction=direction, notches=notches):
                step = {"scroll": direction, "on": aimed[0], "notches": str(notches)}
            case _:
                step = dict(zip((kind, "to"), aimed, strict=False))
        steps.append(step | {"why": params.asked(" ".join((act.reasoning or why).split()))})
    return steps
