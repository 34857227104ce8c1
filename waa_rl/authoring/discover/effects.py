"""Picks out, from all that an application's paths have changed, the distinct effects that can be asked for truly."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import NamedTuple

from waa_rl.authoring.capture.change import is_time_stamp, is_work
from waa_rl.authoring.capture.recording import Recording
from waa_rl.authoring.discover.explorer import Explorer, Node, unselected
from waa_rl.authoring.discover.moves import LOOKING, SAVE, Move, Moves, confirming_labels
from waa_rl.authoring.discover.screens import is_in_a_menu
from waa_rl.envs.state.compare import Change
from waa_rl.envs.state.files import CONTENT, TEXT

NO_CHANGE = "it changes nothing that lasts"

_UNRELATED_PLACES = 3  # A key that is changed from this many places belongs to none of them.
_MAX_LABEL_LENGTH = 80
_CHOICES = ("pick", "option", "row", "press", "number")

Key = tuple[str, str]


class Rejection(NamedTuple):
    node: Node
    reason: str


@dataclass(frozen=True)
class Way:
    """A path, and the changes that it stands for."""

    node: Node
    asked: list[Change]

    @property
    def last(self) -> Move:
        return self.node.path[-1]

    @property
    def recording(self) -> Recording:
        assert self.node.outcome.recording is not None
        return self.node.outcome.recording

    @property
    def is_work(self) -> bool:
        """Whether it changes the user's documents or files, and not the application's settings."""
        return any(is_work(self.recording, change) for change in self.asked)

    @property
    def ending(self) -> Moves:
        """Every path saves in the end, but only a change to an open document needs that."""
        needs_saving = any(change.key and change.path in self.recording.before for change in self.asked)
        return tuple(move for move in self.node.outcome.ending if move != SAVE or (self.is_work and needs_saving))


@dataclass(frozen=True)
class Effect:
    ways: tuple[Way, ...]
    """One for each of its values. They differ only in their last move."""
    keys: tuple[str, ...]
    """What tells it from other effects."""

    @property
    def way(self) -> Way:
        return self.ways[0]

    @property
    def subject(self) -> int:
        """The first move that an instruction must name. Those before it are the route."""
        nodes, last = self.way.node.lineage(), len(self.way.node.path) - 1
        if self.way.is_work:
            return next((number for number, node in enumerate(nodes) if node.opens_a_dialog), last)
        # In a small dialog, a value such as Black means little without the button that opened it.
        is_bare = self.way.last.kind in ("pick", "row", "number") and len(self.way.last.label.split()) <= 2
        if is_bare and last and nodes[-2].opens_a_dialog and not nodes[-2].outcome.screen.has("page tab"):
            return last - 1
        is_in_a_submenu = last > 1 and nodes[-2].path[-1].kind == "menu"
        is_a_value = self.way.last.kind == "pick" or len(self.ways) > 1
        return last - (self.way.last.kind == "option" or (is_in_a_submenu and is_a_value))

    @property
    def label(self) -> str:
        move = self.way.node.path[self.subject]
        return move.label or move.values[0][0]

    @property
    def place(self) -> Node:
        """The path at whose end its label is on the screen."""
        place = self.way.node.lineage()[self.subject].parent
        assert place is not None
        return place


def _grouped(ways: Iterable[Way], key: Callable[[Way], Hashable]) -> list[list[Way]]:
    groups = defaultdict(list)
    for way in ways:
        groups[key(way)].append(way)
    return list(groups.values())


def _is_on_or_off(changes: Iterable[Change]) -> bool:
    return any(str(change.after).lower() in ("true", "false", "yes", "no", "0", "1") for change in changes)


def _as_it_acts(way: Way) -> Way:
    """Some menus offer a choice between values as items with ticks, and one that is ticked may do something else."""
    last = way.last
    if (
        last.kind != "toggle"
        or not (last.widget and is_in_a_menu(last.widget))
        or way.is_work
        or _is_on_or_off(way.asked)
    ):
        return way
    return replace(way, node=replace(way.node, path=(*way.node.path[:-1], replace(last, kind="pick"))))


def _has_the_date(text: str | None, beyond: str | None = None) -> bool:
    """In any order and with any separators, and without the numbers in `beyond`. The sandbox's clock is in UTC."""
    before, after = (Counter(map(int, re.findall(r"\d{1,8}", one or ""))) for one in (beyond, text))
    today, new = datetime.now(UTC), (after - before).keys()
    return bool({today.year, int(f"{today:%Y%m%d}")} & new) or {today.year % 100, today.day} <= new


def _noise(nodes: Sequence[Node]) -> set[Key]:
    """The keys that mere looking writes, such as a dialog's position, and those that unrelated paths all write."""
    by_looking, values, places = defaultdict[Key, set[object]](set), defaultdict(set), defaultdict(set)
    for node in nodes:
        for change in node.own_changes:
            if node.outcome.recording and not is_work(node.outcome.recording, change):
                values[change[:2]].add(change.after)
                places[change[:2]].add(unselected(node.path)[:-1][:2])
                if node.only_looks and not confirming_labels(node.outcome.ending):
                    by_looking[change[:2]].add(change.after)
    unrelated = {key for key, own in places.items() if len(own) >= _UNRELATED_PLACES}
    return unrelated | {key for key, own in by_looking.items() if own == values[key]}


class Findings:
    """The effects of one application, as far as it has been explored."""

    def __init__(self, explorer: Explorer) -> None:
        self.explorer, nodes = explorer, sorted(explorer.nodes, key=lambda node: node.order)
        self.noise = _noise(nodes)
        self.noisy = [change for node in nodes for change in node.own_changes if change[:2] in self.noise]
        self.shows_ticks = any("checked" in item.states for node in nodes for item in node.outcome.screen.menu)
        """Some applications draw the ticks in their menus, and keep them out of the tree."""
        self.rejected: list[Rejection] = []
        ways = []
        for node in nodes:
            way = _as_it_acts(Way(node, self._asked(node)))
            if reason := node.outcome.fault or (self._objection(way) if way.asked or not node.only_looks else ""):
                self.rejected.append(Rejection(node, reason))
            elif way.asked:
                ways.append(way)
        of_settings = self._by_keys([way for way in ways if not way.is_work])
        self.effects = [*map(self._of_settings, of_settings), *self._of_work([way for way in ways if way.is_work])]

    def _by_keys(self, ways: list[Way]) -> list[list[Way]]:
        """One radio button of a group may change only some of the keys that the others do."""
        picks = [way for way in ways if way.last.kind == "pick"]

        def is_partial(way: Way) -> bool:
            return any(
                one.node.parent is way.node.parent and {*_settings_keys(way)} < {*_settings_keys(one)} for one in picks
            )

        partial = [way for way in picks if is_partial(way)]
        self.rejected += (Rejection(way.node, "it has a part of its neighbour's effect") for way in partial)
        return _grouped((way for way in ways if not any(way is one for one in partial)), _settings_keys)

    def _asked(self, node: Node) -> list[Change]:
        if not (recording := node.outcome.recording):
            return []
        if any(is_work(recording, change) for change in node.own_changes):
            return [one for one in node.changes if is_work(recording, one) and not is_time_stamp(recording, one)]
        if node.only_looks or node.path[0].kind == "select" or any(is_work(recording, one) for one in node.changes):
            return []
        return [change for change in node.own_changes if change[:2] not in self.noise]

    def _objection(self, way: Way) -> str:
        last, path = way.last, way.node.path
        if not way.asked:
            return NO_CHANGE
        if twice := [move.label for move in path if not move.is_unique]:
            return f"two widgets on its screen are labelled {twice[0]}, so an instruction could mean either"
        if any(len(move.label) > _MAX_LABEL_LENGTH for move in path):
            return "its label is a paragraph"
        if last.kind in LOOKING:
            return "merely looking makes the change"
        if any(_has_the_date(move.label) for move in path):
            return "its label shows today's date, so its instruction could not be followed tomorrow"
        if any(_has_the_date(change.after, beyond=change.before) for change in way.asked):
            return "it writes today's date, so its check would fail tomorrow"
        if last.kind == "pick" and last.widget and "checked" in last.widget.states:
            return "it was already chosen, so its label does not say what it does"
        is_button = last.kind == "press" and last.widget and last.widget.role == "button"
        if is_button and way.node.outcome.screen.has("table cell"):
            return "it acts on whichever row is selected, which its label does not say"
        now = last.widget and way.node.outcome.screen.at(last.widget)
        if (
            last.kind == "toggle"
            and now
            and last.widget
            and ("checked" in now.states) == ("checked" in last.widget.states)
        ):
            return "it does not stay switched"
        inherited = {change[:2] for change in way.node.inherited}
        was_unset = all(change.before is None and change[:2] not in inherited for change in way.asked)
        if last.kind in ("press", "row") and was_unset and not way.is_work and all(one.key for one in way.asked):
            return "it may only write down a default, in which case the task would be done at the start"
        return ""

    def _of_settings(self, ways: list[Way]) -> Effect:
        """A widget that shows its state is preferred to a menu's item, and then the shortest path."""

        def rank(way: Way) -> tuple[bool, bool, int]:
            is_item = way.last.kind != "option" and bool(way.last.widget and is_in_a_menu(way.last.widget))
            return way.last.kind in ("press", "form", "row"), is_item, len(way.node.path)

        best = min(ways, key=rank)
        alike = [way for way in ways if way.node.parent is best.node.parent and way.last.kind == best.last.kind]
        alike = [way for way in alike if best.last.kind != "number" or way.last.label == best.last.label]
        values = [group[0] for group in _grouped(alike, lambda way: tuple(way.asked))]
        chosen = values if best.last.kind in _CHOICES else [best]
        self._same_as(best, [way for way in ways if not any(way is one for one in chosen)])
        return Effect(tuple(chosen), _settings_keys(best))

    def _of_work(self, ways: list[Way]) -> list[Effect]:
        """One command is one effect, whatever is selected or typed. So is one result, by whichever command."""

        def rank(way: Way) -> tuple[bool, bool, int]:
            """A selection that matters says what the command acts on, which the cursor's place does not."""
            bare = unselected(way.node.path)
            is_as_without = any(one.asked == way.asked and one.node.path == bare for one in every)
            return not way.last.values, is_as_without, len(way.node.path)

        every = ways
        for key in (_work_keys, lambda way: tuple(way.asked)):
            groups = _grouped(ways, key)
            ways = [min(group, key=rank) for group in groups]
            for best, group in zip(ways, groups, strict=True):
                self._same_as(best, [way for way in group if way is not best])
        return [Effect((way,), _work_keys(way)) for way in ways]

    def _same_as(self, best: Way, others: list[Way]) -> None:
        self.rejected += (Rejection(way.node, f"it has the effect of {route_of(best.node.path)}") for way in others)


def route_of(path: Moves) -> str:
    def named(move: Move) -> str:
        typed = ", ".join(value for _, value in move.values)
        return f"select {move.label}" if move.kind == "select" else f"{move.label} ({typed})" if typed else move.label

    return " > ".join(map(named, path))


def _settings_keys(way: Way) -> tuple[str, ...]:
    return tuple(sorted({f"{change.path}: {change.key}" for change in way.asked}))


def _work_keys(way: Way) -> tuple[str, ...]:
    """The aspects that it changes, such as a file's line ends. New text or a new file is told apart by its command."""
    if all(change.key and change.key.rpartition("/")[2] not in (TEXT, CONTENT) for change in way.asked):
        # The same edit to another row or paragraph is no other effect.
        return tuple(sorted({re.sub(r"\d+", "*", key) for key in _settings_keys(way)}))
    return (f"command: {way.node.path[Effect((way,), ()).subject].label}",)
