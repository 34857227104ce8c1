"""The widgets on a screen, and finding the one that a template's target names."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from waa_rl.actions.types import Point
from waa_rl.envs.templates import Target
from waa_rl.episode import Box
from waa_rl.errors import brief

_CAPTIONS = ("label", "static", "frame", "dialog", "panel", "filler", "word")
"""These roles often repeat the name of the widget that a target means."""
_SAME_ROLE = {"push button": "button"}  # AT-SPI renamed it in 2.54
_MEMORY_USAGE = re.compile(r" - (High m|M)emory usage - .*")  # Chromium adds it to a tab's name, some time later
_LABELS = ("label", "static")
_LABELLED_ON_THE_RIGHT = ("check box", "radio button")
_FIELDS = ("text", "entry", "password text", "spin button", "combo box", "slider", *_LABELLED_ON_THE_RIGHT)
_MAX_GAP_BESIDE, _MAX_GAP_ABOVE, _MAX_FIELD_HEIGHT = 300, 16, 48  # pixels
_MAX_HEIGHT_RATIO = 3
_MAX_LISTING_LENGTH = 3000
_MAX_ALIKE = 3
_MIN_SIDE = 3  # pixels of width and of height

Obstacle = Literal["covered", "hidden"]
"""A covered widget lies under another window, a menu or a tooltip. A hidden one lies under another window."""


@dataclass(frozen=True)
class Widget:
    """An entry of the accessibility tree. `box` is the part of it that is on the screen."""

    name: str
    role: str
    box: Box
    text: str = ""
    parent: "Widget | None" = field(default=None, repr=False, compare=False)
    states: frozenset[str] = frozenset()
    """Which of checked, selected and enabled it is."""
    caption: str = ""
    """The label beside a field that has no name, or beside a combo box, which is often named after its value."""

    def point(self, at: tuple[float, float] = (0.5, 0.5)) -> Point:
        """Return the pixel at these fractions of the widget's width and height."""
        left, top, right, bottom = self.box
        return left + round(at[0] * (right - left - 1)), top + round(at[1] * (bottom - top - 1))

    def holds(self, point: Point) -> bool:
        return self.box[0] <= point[0] < self.box[2] and self.box[1] <= point[1] < self.box[3]

    def is_level_with(self, other: "Widget") -> bool:
        """Whether the two lie on one line of the screen."""
        lower, higher = sorted((self.box, other.box), key=lambda box: box[3] - box[1])
        is_alike = higher[3] - higher[1] <= _MAX_HEIGHT_RATIO * (lower[3] - lower[1])
        return is_alike and higher[1] <= (lower[1] + lower[3]) // 2 < higher[3]

    def described(self) -> str:
        """One line, indented by its depth in the tree."""
        states = [state for state in ("checked", "selected") if state in self.states]
        facts = [repr(self.name) if self.name else "", f"text {brief(self.text)}" if self.text else "", *states]
        return "  " * (len(lineage(self)) - 1) + " ".join(filter(None, [self.role, *facts, str(list(self.box))]))


def from_records(records: Sequence[Mapping[str, Any]], without: Obstacle | None = "covered") -> list[Widget]:
    """Build widgets from the sandbox's records, leaving out those off the screen or behind the given obstacle."""
    widgets: list[Widget] = []
    for record in records:
        parent = None if record["parent"] is None else widgets[record["parent"]]
        role = _SAME_ROLE.get(record["role"], record["role"])
        name = _MEMORY_USAGE.sub("", record["name"]) if role == "page tab" else record["name"]
        caption = (
            _label_beside(record, records) if role in _FIELDS and (role == "combo box" or not name.strip()) else ""
        )
        box, states = tuple(record["box"]), frozenset(record["states"])
        widgets.append(Widget(name.strip() or caption, role, box, record["text"], parent, states, caption))
    return [
        widget
        for widget, record in zip(widgets, records, strict=True)
        if min(widget.box[2] - widget.box[0], widget.box[3] - widget.box[1]) >= _MIN_SIDE
        and not (without and record[without])
    ]


def _label_beside(field: Mapping[str, Any], records: Sequence[Mapping[str, Any]]) -> str:
    """The name of the nearest label on the field's line, or else of one just above it."""

    def window_of(record: Mapping[str, Any]) -> Mapping[str, Any]:
        return record if record["parent"] is None else window_of(records[record["parent"]])

    left, top, right, bottom = field["box"]
    choices = []
    for label in records:
        its_left, its_top, its_right, its_bottom = label["box"]
        if label["role"] not in _LABELS or not label["name"].strip() or its_right <= its_left:
            continue
        if top <= (its_top + its_bottom) // 2 < bottom <= top + _MAX_FIELD_HEIGHT:
            gap = its_left - right if field["role"] in _LABELLED_ON_THE_RIGHT else left - its_right
            rank, is_near = 0, -_MIN_SIDE <= gap <= _MAX_GAP_BESIDE
        else:
            gap = top - its_bottom
            rank, is_near = 1, -_MIN_SIDE <= gap <= _MAX_GAP_ABOVE and abs(its_left - left) <= _MAX_GAP_ABOVE
        if is_near and window_of(label) is window_of(field):
            choices.append((rank, gap, label["name"].strip()))
    return str(min(choices)[2]) if choices else ""


def listing(widgets: Sequence[Widget]) -> str:
    """List the widgets' names by role, so that a template's author can pick a target."""
    names: dict[str, dict[str, None]] = {}
    for widget in widgets:
        if widget.name:
            names.setdefault(widget.role, {})[widget.name[:60]] = None
    return "; ".join(f"{role} [{', '.join(found)}]" for role, found in names.items())[:_MAX_LISTING_LENGTH]


def parts_named(targets: Sequence[Target]) -> list[str]:
    """List the names of the cells and words that these targets could mean."""
    targets = [*targets, *(target.beside for target in targets if target.beside)]
    names = (name for target in targets for name in (target.cell, target.name, target.text, target.line) if name)
    return sorted({name.casefold() for name in names})


def plain_name(text: str) -> str:
    words = " ".join(text.split()).casefold()
    return words.removesuffix("...").removesuffix("…").removesuffix(":").strip() or words


def _matches(widget: Widget, target: Target) -> bool:
    role = "table cell" if target.cell else target.role and _SAME_ROLE.get(target.role, target.role)
    pairs = [(target.cell or target.name, widget.name), (role, widget.role), (target.text, widget.text)]
    if target.line and plain_name(target.line) not in map(plain_name, widget.text.split("\n")):
        return False
    if any((state in widget.states) != is_on for state, is_on in target.states):
        return False
    if target.name and widget.caption and role == widget.role and plain_name(target.name) == plain_name(widget.caption):
        pairs = pairs[1:]
    return all(wanted is None or plain_name(wanted) == plain_name(found) for wanted, found in pairs)


def lineage(widget: Widget | None) -> list[Widget]:
    return [*lineage(widget.parent), widget] if widget else []


def _all(target: Target, widgets: Sequence[Widget]) -> list[Widget]:
    found = [widget for widget in widgets if _matches(widget, target)]
    if target.inside:
        candidates = {id(each): each for widget in widgets for each in lineage(widget)}  # also unseen containers
        holders = {id(holder) for holder in _all(target.inside, list(candidates.values()))}
        found = [widget for widget in found if any(id(each) in holders for each in lineage(widget))]
    if target.beside:
        anchor = find(target.beside, widgets)
        found = [widget for widget in found if anchor and widget is not anchor and widget.is_level_with(anchor)]
    if target.nth:
        index = target.nth - 1 if target.nth > 0 else target.nth
        return [found[index]] if abs(target.nth) <= len(found) else []
    return found


def find(target: Target, widgets: Sequence[Widget]) -> Widget | None:
    """Find the widget that a target names. Among several, an open menu's item is preferred and a caption is last."""
    found = _all(target, widgets)
    best = min(found, key=lambda widget: (widget.role in _CAPTIONS, "menu item" not in widget.role), default=None)
    return _neighbour(best, widgets) if best and target.neighbour else best


def _neighbour(widget: Widget, widgets: Sequence[Widget]) -> Widget | None:
    """Return the next named sibling of the same role, or the previous one if there is no next."""
    alike = [one for one in widgets if one.parent is widget.parent and one.role == widget.role and one.name]
    index = next((index for index, one in enumerate(alike) if one is widget), len(alike))
    return next(iter(alike[index + 1 :] + alike[:index][::-1]), None)


def shown_instead(target: Target, widgets: Sequence[Widget]) -> str:
    """Return a clause that says what the widgets of a missing target's role show, or "" if they are none or many."""
    alike = _all(Target(role=target.role), widgets) if target.role else []
    shown = [widget.text if target.text or target.line else widget.name for widget in alike]
    return f", but {' and '.join(map(brief, shown))}" if 0 < len(shown) <= _MAX_ALIKE else ""
