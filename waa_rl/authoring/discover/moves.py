"""What can be tried on a screen. Nothing here is particular to one application."""

import html
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from waa_rl.actions import types as a
from waa_rl.authoring.capture.aiming import target_for
from waa_rl.authoring.discover import samples
from waa_rl.authoring.discover.screens import ENDING_BUTTONS, Screen, is_inside
from waa_rl.envs.linux.widgets import Widget, plain_name
from waa_rl.envs.templates.steps import Target

Kind = Literal[
    "select", "menu", "tab", "row", "list", "press", "toggle", "pick", "option", "number", "text", "form", "end"
]
"""A `list` opens a combo box, and an `option` is one of its items. A `pick` is a radio button or radio item.

A `row` of a table may lead to a page, as a tab does, or be a choice.
"""

LOOKING: tuple[Kind, ...] = ("select", "menu", "tab", "list")
"""These only show more. What they change is no task."""

ENTERING: tuple[Kind, ...] = ("toggle", "pick", "option", "number", "text", "form")

TYPED_WORDS = "walnut", "harbor", "falcon", "tulip"
_TYPED_NUMBER = "42"
_KINDS: dict[str, Kind] = {
    "menu": "menu",
    "page tab": "tab",
    **dict.fromkeys(("list item", "tree item", "table cell"), "row"),
    "combo box": "list",
    **dict.fromkeys(("menu item", "button", "link"), "press"),
    **dict.fromkeys(("check box", "check menu item", "toggle button"), "toggle"),
    **dict.fromkeys(("radio button", "radio menu item"), "pick"),
    "spin button": "number",
    **dict.fromkeys(("text", "entry"), "text"),
}
_AVOIDED = re.compile(r"\b(help|about|quit|exit|print|page setup|terminal|open with|recent|close|new window)\b", re.I)
"""These end the application, start another, or show what differs from run to run."""
_FIELD_POINT = 0.12, 0.5  # A spin button's arrows are at its right.
_MAX_FIELD_HEIGHT = 48
_MOST_VALUES, _MOST_ROWS, _MOST_DEEP_ITEMS = 3, 6, 4


@dataclass(frozen=True)
class Input:
    action: a.Action
    target: Target | None = None


@dataclass(frozen=True)
class Move:
    kind: Kind
    label: str
    values: tuple[tuple[str, str], ...] = ()
    """What it types, each with the label of its field."""
    inputs: tuple[Input, ...] = field(default=(), compare=False)
    widget: Widget | None = field(default=None, compare=False, repr=False)
    before: str = field(default="", compare=False)
    """The value that it replaces, if the screen shows one."""
    is_unique: bool = field(default=True, compare=False)
    """Whether its label tells it from the other widgets of its kind on the screen."""


Moves = tuple[Move, ...]
SAVE = Move("end", "save", inputs=(Input(a.Key(("ctrl", "s"))),))
ESCAPE = Move("end", "Escape", inputs=(Input(a.Key(("esc",))),))


def confirming_labels(ending: Moves) -> list[str]:
    """The buttons of a path's ending that do something, as OK does and Close does not."""
    return [move.label for move in ending if move != SAVE and move.label != "Close"]


def label_of(text: str) -> str:
    if text.startswith("<html"):  # Qt names a widget by its label's source.
        text = html.unescape(re.sub("<[^>]*>", "", text))
    return " ".join(text.split()).rstrip(".…:").strip()


def _aimed(widget: Widget, screen: Screen, action: type[a.Click | a.DoubleClick | a.TripleClick] = a.Click) -> Input:
    at = _FIELD_POINT if action is a.TripleClick else (0.5, 0.5)
    return Input(action(*widget.point(at)), replace(target_for(widget, screen.widgets) or Target(), at=at))


def _click(kind: Kind, widget: Widget, screen: Screen) -> Move:
    return Move(kind, label_of(widget.name), inputs=(_aimed(widget, screen),), widget=widget)


def confirming(screen: Screen) -> Move | None:
    button = screen.confirming_button()
    return _click("end", button, screen) if button else None


def selections(screen: Screen) -> Iterator[Move]:
    for widget in screen.in_front:
        is_file = widget.role in ("table cell", "list item", "icon") and widget.name.startswith(f"{samples.NAME}.")
        if is_file or (widget.role == "table cell" and samples.WORD in (widget.name, widget.text)):
            yield _click("select", widget, screen)
            return
    words = [widget for widget in screen.in_front if widget.role == "word" and widget.name == samples.WORD]
    if words:
        yield Move("select", samples.WORD, inputs=(_aimed(words[0], screen, a.DoubleClick),))
    if words or any(samples.WORD in widget.text for widget in screen.in_front):
        yield Move("select", "all the text", inputs=(Input(a.Key(("ctrl", "a"))),))


def _kind_of(widget: Widget, path: Moves) -> Kind | None:
    kind = "menu" if widget.parent and widget.parent.role == "menu bar" else _KINDS.get(widget.role)
    if kind is None or "enabled" not in widget.states or is_inside(widget, "tool bar"):
        return None
    if path and path[-1].kind == "list":
        return "option" if "menu item" in widget.role or kind == "row" else None
    is_chosen = bool(widget.states & {"checked", "selected"}) and kind in ("pick", "tab", "row")
    is_row_of_the_document = kind == "row" and not path
    is_part = is_inside(widget, "combo box", "spin button")
    is_area = kind == "text" and widget.box[3] - widget.box[1] > _MAX_FIELD_HEIGHT
    is_ending = widget.role == "button" and bool(path) and plain_name(widget.name) in ENDING_BUTTONS
    is_avoided = kind in ("menu", "press") and bool(_AVOIDED.search(widget.name))
    return None if is_chosen or is_row_of_the_document or is_part or is_area or is_ending or is_avoided else kind


def _typing(field: Widget, text: str, screen: Screen) -> tuple[Input, ...]:
    return _aimed(field, screen, a.TripleClick), Input(a.Type(text))


def _moves_of(kind: Kind, widget: Widget, screen: Screen) -> Iterator[Move]:
    label = label_of(widget.name)
    if kind == "list":  # A combo box is named after its value.
        opening = Input(a.Click(*widget.point()), Target(label_of(widget.caption), widget.role))
        yield Move(kind, label_of(widget.caption), (), (opening,), widget, label)
    elif kind in ("number", "text"):
        shown = widget.text.strip()
        numbers = [str(int(shown) + more) for more in range(1, _MOST_VALUES + 1)] if shown.isdecimal() else []
        for value in numbers or TYPED_WORDS[: kind == "text"]:
            inputs = _typing(widget, value, screen)
            yield Move("number" if numbers else "text", label, ((label, value),), inputs, widget, shown)
    elif kind == "pick":
        group = (one for one in screen.reachable if one.parent is widget.parent and one.role == widget.role)
        chosen = [one.name for one in group if "checked" in one.states]
        yield replace(_click(kind, widget, screen), before=label_of(chosen[0]) if len(chosen) == 1 else "")
    else:
        yield _click(kind, widget, screen)


def _forms(moves: Sequence[Move], screen: Screen) -> Iterator[Move]:
    """Fill all the empty fields, and press each button in turn. The first word is one that the sample holds."""
    fields = [move for move in moves if move.kind == "text" and not move.before][: len(TYPED_WORDS)]
    if not fields:
        return
    words = (samples.WORD, *TYPED_WORDS) if len(fields) > 1 else TYPED_WORDS
    values, inputs = [], list[Input]()
    for move, word in zip(fields, words, strict=False):
        assert move.widget is not None
        values.append((move.label, _TYPED_NUMBER if re.search(r"value|number|amount", move.label, re.I) else word))
        inputs += _typing(move.widget, values[-1][1], screen)
    if len(fields) > 1:
        yield Move("form", "", tuple(values), tuple(inputs))
    # A button may be disabled until the fields are filled.
    for button in (one for one in screen.in_front if one.role == "button" and not is_inside(one, "tool bar")):
        if button.name and plain_name(button.name) not in ENDING_BUTTONS and not _AVOIDED.search(button.name):
            yield Move("form", label_of(button.name), tuple(values), (*inputs, _aimed(button, screen)))


def _most(move: Move, path: Moves) -> float:
    """Long lists, such as those of encodings, would take all the time and give one effect."""
    if move.kind in ("pick", "option"):
        return _MOST_VALUES
    if move.kind == "row":
        return _MOST_ROWS
    return _MOST_DEEP_ITEMS if sum(one.kind == "menu" for one in path) > 2 else float("inf")


def offered(widgets: Sequence[Widget], screen: Screen, path: Moves) -> list[Move]:
    """The moves that `widgets` offer. They are those that the last move of `path` has brought on to the screen."""
    kinds = ((widget, _kind_of(widget, path)) for widget in widgets)
    moves = [move for widget, kind in kinds if kind for move in _moves_of(kind, widget, screen) if move.label]
    if screen.front and screen.front.role == "file chooser":  # Its other widgets lead around the disk.
        return [move for move in moves if move.kind == "text"]
    current = path[-1].before if path and path[-1].kind == "list" else None
    names = Counter((plain_name(one.name), one.role) for one in screen.reachable)
    captions = Counter(move.label for move in moves if move.kind == "list")
    taken, kept = Counter[object](), []
    for move in moves:
        assert move.widget is not None
        taken[group := (move.kind, id(move.widget.parent))] += move.label != current
        if move.label != current and taken[group] <= _most(move, path) and move not in kept:
            alike = captions[move.label] if move.kind == "list" else names[plain_name(move.label), move.widget.role]
            kept.append(replace(move, is_unique=alike <= 1 or move.kind in ("option", "menu")))
    return [*kept, *_forms(kept, screen)]
