"""The expert's steps for a discovered task: straight along its route, or as an honest search for it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise, takewhile
from operator import eq
from typing import Any, NamedTuple

from waa_rl.actions import types as a
from waa_rl.authoring.capture.aiming import written_target
from waa_rl.authoring.capture.parameters import Parameters
from waa_rl.authoring.discover.effects import Effect
from waa_rl.authoring.discover.explorer import Node, unselected
from waa_rl.authoring.discover.moves import ESCAPE, SAVE, Input, Move, Moves
from waa_rl.authoring.discover.screens import is_in_a_menu
from waa_rl.envs.linux.widgets import Widget, lineage


class Shown(NamedTuple):
    """A move of a demonstration."""

    move: Move
    why: str = ""
    is_mistake: bool = False


def _why(move: Move, one: Input) -> str:
    if isinstance(one.action, a.Type):
        return f"I type {one.action.text}."
    if isinstance(one.action, a.TripleClick) and one.target:
        return f"I select what is in {one.target.name or 'the field'}, to replace it."
    if move == SAVE:
        return "The document shows the change, so I save it."
    verbs = {"select": "select", "menu": "open", "tab": "open", "list": "open the list of", "toggle": "switch"}
    return f"I {verbs.get(move.kind, 'press' if move.kind in ('end', 'form') else 'choose')} {move.label}."


def written(shown: Sequence[Shown], params: Parameters) -> list[dict[str, Any]]:
    steps = []
    for move, why, is_mistake in shown:
        for number, one in enumerate(move.inputs):
            if one.target:
                value = written_target(one.target, params)
            else:
                value = "+".join(one.action.keys) if isinstance(one.action, a.Key) else params.asked(_typed(one))
            reason = why if why and not number else _why(move, one)
            step = {a.name_of(one.action): value, "why": params.asked(reason)}
            steps.append(step | ({"mistake": "true"} if is_mistake else {}))
    return steps


def _typed(one: Input) -> str:
    assert isinstance(one.action, a.Type)
    return one.action.text


def _hovering(move: Move, *states: tuple[str, bool]) -> Move:
    target = move.inputs[0].target
    return replace(move, inputs=(Input(a.Move(0, 0), target and replace(target, states=states, at=(0.5, 0.5))),))


def _dialog_of(place: Node) -> Node | None:
    """The node that opened the dialog in which a place lies. Places in menus have none."""
    return next((node for node in place.lineage()[::-1] if node.opens_a_dialog), None)


def _spot(widget: Widget) -> tuple[int, ...]:
    """The tabs within the page that is open come before the other pages, which would hide them."""
    return -sum(holder.role == "page tab list" for holder in lineage(widget)), *widget.box[:2]


def tour(effects: Sequence[Effect]) -> list[Node]:
    """The places that hold these effects, in the order of a search that does not know where its label is.

    It begins with the dialog, or the menus, that hold the most, and goes through each from left to right.
    """

    def region(place: Node) -> Moves:
        dialog = _dialog_of(place)
        return unselected(dialog.path) if dialog else ()

    counts = Counter(region(effect.place) for effect in effects)
    places = {unselected(effect.place.path): effect.place for effect in effects if unselected(effect.place.path)}

    def order(place: Node) -> tuple[object, ...]:
        spots = [_spot(move.widget) for move in unselected(place.path) if move.widget]
        return -counts[region(place)], [move.label for move in region(place)], spots

    return sorted(places.values(), key=order)


def _shared_moves(one: Moves, other: Moves) -> int:
    return sum(takewhile(bool, map(eq, one, other)))


def _way_between(here: Node | None, there: Node) -> Iterator[Move]:
    left, wanted = unselected(here.path) if here else (), unselected(there.path)
    dialog = _dialog_of(here) if here else None
    if dialog and unselected(dialog.path) != wanted[: len(unselected(dialog.path))]:
        yield from [move for move in dialog.outcome.ending if move.label == "Close"] or [ESCAPE]
        left = ()
    shared = _shared_moves(left, wanted)
    for number, move in enumerate(wanted[shared:]):
        # In the menu bar, a click could close the menu that pointing at it has just opened.
        yield _hovering(move) if number == shared == 0 and left and move.kind == "menu" else move


def search(effect: Effect, places: Sequence[Node]) -> list[Shown]:
    """Look into each place in turn, up to the one that shows the effect's label."""
    shown = [Shown(move) for move in effect.place.path if move.kind == "select"]
    goal, here = unselected(effect.place.path), None
    for place in places if goal else ():
        for number, move in enumerate(_way_between(here, place)):
            finding = f"{effect.label} is not here, so I" if not number else "I"
            doing = "leave this dialog" if move.kind == "end" else f"look in {move.label}"
            shown.append(Shown(move, f"{finding} {doing}."))
        here = place
        if unselected(place.path) == goal:
            break
    return shown


def one_after_another(effects: Sequence[Effect]) -> list[Shown]:
    """Make each change by its route. A dialog stays open if the next change is in it too."""
    moves = list(effects[0].way.node.path)
    for last, effect in pairwise(effects):
        dialog = _dialog_of(last.way.node)
        if dialog and dialog is _dialog_of(effect.place):
            moves += effect.way.node.path[_shared_moves(last.place.path, effect.place.path) :]
        else:
            moves += *last.way.ending, *effect.way.node.path
    return [Shown(move) for move in (*moves, *effects[-1].way.ending)]


def recovery(wrong: Move, effect: Effect) -> list[Shown]:
    return [
        Shown(wrong, f"I switch {wrong.label}.", is_mistake=True),
        Shown(wrong, f"That was {wrong.label}, and the task names {effect.label}. I switch it back."),
    ]


def look_at_the_result(path: Moves) -> list[Shown]:
    """A menu has closed by now, so only a widget of a window can be looked at."""
    move = path[-2] if path[-1].kind == "option" else path[-1]
    if move.widget is None or is_in_a_menu(move.widget) or move.kind in ("press", "form", "menu", "row"):
        return []
    is_ticked = move.kind == "pick" or "checked" not in move.widget.states
    states = [("checked", is_ticked)] if move.kind in ("toggle", "pick") else []
    return [Shown(_hovering(move, *states), f"I check that {move.label} now shows what was asked for.")]
