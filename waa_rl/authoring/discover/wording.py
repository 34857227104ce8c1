"""Words an effect as an instruction, with its route or without."""

from collections.abc import Sequence
from dataclasses import replace

from waa_rl.authoring.discover.effects import Effect, Way
from waa_rl.authoring.discover.explorer import unselected
from waa_rl.authoring.discover.moves import SAVE, Move, Moves, confirming_labels, label_of
from waa_rl.authoring.discover.screens import is_in_a_menu
from waa_rl.envs.linux.widgets import lineage
from waa_rl.envs.state.compare import A_FOLDER


def _listed(clauses: Sequence[str]) -> str:
    return " and ".join(filter(None, (", ".join(clauses[:-1]), clauses[-1])))


def turns_on(move: Move, *, shows_ticks: bool) -> bool | None:
    """Whether a toggle is switched on, or None if the tree does not tell."""
    if move.kind != "toggle" or move.widget is None or (is_in_a_menu(move.widget) and not shows_ticks):
        return None
    return "checked" not in move.widget.states


def _is_switch(way: Way) -> bool:
    values = {str(value).lower() for change in way.asked for value in (change.before, change.after)}
    return way.last.kind == "toggle" or (not way.is_work and len(way.asked) == 1 and values == {"true", "false"})


def _named(move: Move) -> str:
    """A label of one word, such as Enabled, means little without the heading that it stands under."""
    headings = [one.name for one in lineage(move.widget)[1:-1] if one.role in ("panel", "grouping") and one.name]
    is_bare = headings and " " not in move.label and move.kind in ("toggle", "pick", "number", "list")
    return f"{move.label} under {label_of(headings[-1])}" if is_bare else move.label


def _clauses(move: Move, way: Way, *, shows_ticks: bool) -> list[str]:
    if move.kind == "form":
        fields = _listed([f"{label.removeprefix('Enter ')} to {value}" for label, value in move.values])
        return [f"set {fields}", *([f"press {move.label}"] if move.label else [])]
    if move.values:
        return [f"set {_named(move).removeprefix('Enter ')} to {move.values[0][1]}"]
    if (is_on := turns_on(move, shows_ticks=shows_ticks)) is not None:
        return [f"turn {'on' if is_on else 'off'} {_named(move)}"]
    if move.kind == "toggle" or (move.kind == "press" and move == way.last and _is_switch(way)):
        return [f"toggle {move.label}"]
    verb = "press" if move.widget and move.widget.role == "button" else "open" if move.kind == "tab" else "choose"
    return [f"{verb} {_named(move)}"]


def _purpose(way: Way) -> str:
    """A command may make a file that neither its label nor a typed name foretells."""
    made = [change for change in way.asked if not change.key and change.after and change.before is None]
    if not (way.is_work and made) or way.last.values:
        return ""
    return f"to make the {'folder' if made[0].after == A_FOLDER else 'file'} {made[0].path}, "


def request(effect: Effect, path: Moves, *, with_route: bool, shows_ticks: bool) -> str:
    """What is asked, as a clause. `path` is one of the effect's, which may have another value or direction."""
    way, route, named = effect.way, unselected(path[: effect.subject]), list(path[effect.subject :])
    clauses = [f"select {move.label}" for move in path if move.kind == "select"]
    if route and with_route:
        clauses.append("go to " + " > ".join(move.label for move in route))
    if len(named) > 1 and named[-2].kind in ("list", "menu"):
        named[-2:] = [replace(named[-2], values=((named[-2].label, named[-1].label),))]
    clauses += [clause for move in named for clause in _clauses(move, way, shows_ticks=shows_ticks)]
    if way.is_work:
        buttons = confirming_labels(way.ending)
        clauses += [f"press {label}" for label in buttons] if with_route else ["confirm"] * bool(buttons)
        clauses += ["save"] * (SAVE in way.ending)
    return _purpose(way) + _listed(clauses)


def instruction(title: str, requests: Sequence[str]) -> str:
    return f"In {title}, {'. Then '.join(requests)}."
