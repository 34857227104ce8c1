"""Explores one application: which path to try next, and what each has shown."""

import heapq
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from pathlib import Path

from waa_rl.authoring.capture.capturing import Start
from waa_rl.authoring.capture.change import is_work
from waa_rl.authoring.discover import moves, samples
from waa_rl.authoring.discover.moves import LOOKING, Kind, Move, Moves
from waa_rl.authoring.discover.playing import Outcome, PathPlayer
from waa_rl.authoring.discover.screens import Screen
from waa_rl.envs.apps import App
from waa_rl.envs.linux import LinuxEnv
from waa_rl.envs.state.compare import Change
from waa_rl.errors import UserError

_MAX_DEPTH = 7
_RANKS: dict[Kind, int] = {"menu": 0, "tab": 0, "toggle": 1, "pick": 1, "list": 1, "option": 1, "number": 1}
"""Lower ranks are tried first: what shows more places, then what most often has an effect, and then the rest."""
_OF_THE_REST, _WITH_A_SELECTION = 2, 3


@dataclass(frozen=True)
class Node:
    """A path that has been played."""

    path: Moves
    outcome: Outcome
    parent: "Node | None"
    order: tuple[int, ...]
    """Its moves' places on their screens, by which paths sort as a person would meet them."""
    opens_a_dialog: bool
    """A web application's other pages count as dialogs."""

    @cached_property
    def changes(self) -> list[Change]:
        return self.outcome.recording.changes() if self.outcome.recording else []

    @cached_property
    def inherited(self) -> list[Change]:
        """What the shorter paths that lead to it have changed, from the shortest on."""
        return [change for earlier in self.lineage()[:-1] for change in earlier.changes]

    @cached_property
    def own_changes(self) -> list[Change]:
        """Those that the path would not have made without its last move."""
        return [change for change in self.changes if change not in self.inherited]

    @property
    def only_looks(self) -> bool:
        is_page = bool(self.path) and self.path[-1].kind == "row" and not self.own_changes
        return not self.path or self.path[-1].kind in LOOKING or self.opens_a_dialog or is_page

    def lineage(self) -> list["Node"]:
        """One node for each move of its path."""
        return [*self.parent.lineage(), self] if self.parent else []


def unselected(path: Moves) -> Moves:
    return tuple(move for move in path if move.kind != "select")


class Explorer:
    def __init__(self, app: App, player: PathPlayer, first: Outcome) -> None:
        self.app, self._player = app, player
        self.first = first.screen
        self.nodes: list[Node] = []
        self.seconds = 0.0
        """The desktop time that it has had, so that each application gets an equal share."""
        self._waiting: list[tuple[int, int, Node, int, Move]] = []
        self._tickets = count()
        self._pages: set[object] = set()
        self._settled: set[Moves] = set()
        root = Node((), first, None, (), opens_a_dialog=False)
        self._queue(root, [*moves.offered(self.first.in_front, self.first, ()), *moves.selections(self.first)])

    @classmethod
    async def started(cls, app: App, env: LinuxEnv, folder: Path) -> "Explorer":
        for number, start in enumerate(samples.starts_for(app)):
            player = PathPlayer(start, env, folder / f"{app.name}-{number}")
            first = await player.outcome(())
            if any(samples.NAME in widget.name for widget in first.screen.widgets):
                break
        if first.fault:
            raise UserError(f"{app.title} does not start: {first.fault}. Check {app.file}.")
        if len(first.screen.in_front) < 2:
            raise UserError(f"{app.title} has no accessibility tree to explore. Record its tasks with mode=capture.")
        return cls(app, player, first)

    @property
    def start(self) -> Start:
        return self._player.start

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    def _queue(self, parent: Node, offered: list[Move]) -> None:
        selection = parent.order[0] if parent.path and parent.path[0].kind == "select" else None
        for place, move in enumerate(offered):
            # A menu item that ends in dots opens a dialog.
            shows_more = move.kind == "press" and move.widget and move.widget.name.endswith(("...", "…", "Preferences"))
            rank = 0 if shows_more else _RANKS.get(move.kind, _OF_THE_REST)
            if selection is not None or move.kind == "select":
                rank = _WITH_A_SELECTION + (place if selection is None else selection)
            heapq.heappush(self._waiting, (rank, next(self._tickets), parent, place, move))

    async def try_next(self) -> None:
        entry = heapq.heappop(self._waiting)
        *_, parent, place, move = entry
        path = (*parent.path, move)
        if path[0].kind == "select" and unselected(path) in self._settled:
            return
        try:
            outcome = await self._player.outcome(path)
        except BaseException:  # The time is up, and there may be more later.
            heapq.heappush(self._waiting, entry)
            raise
        screen, earlier = outcome.screen, parent.outcome.screen
        if move.kind == "press" and screen.menu and screen.new_since(earlier):  # Qt calls a menu an item.
            path = (*parent.path, move := replace(move, kind="menu"))
        is_new_window = bool(screen.front and earlier.front and screen.front.box != earlier.front.box)
        is_first_dialog = not earlier.is_dialog(self.first)
        opens = move.kind == "press" and screen.is_dialog(self.first) and (is_first_dialog or is_new_window)
        node = Node(path, outcome, parent, (*parent.order, place), opens)
        if move.kind == "press" and screen.is_web_page and not node.own_changes and screen.new_since(earlier):
            node = replace(node, opens_a_dialog=True)
        self.nodes.append(node)
        does_work = any(outcome.recording and is_work(outcome.recording, change) for change in node.own_changes)
        changes_settings = bool(node.own_changes) and not (does_work or node.only_looks)
        is_settings = changes_settings or (opens and screen.has("page tab"))
        # A command that edits at the cursor is tried with a selection too.
        if is_settings or (does_work and (opens or path[0].kind == "select")):
            self._settled.add(unselected(path))
        if node.only_looks and len(path) < _MAX_DEPTH:
            self._expand(node, earlier)

    def _expand(self, node: Node, earlier: Screen) -> None:
        path, screen = node.path, node.outcome.screen
        is_selection = path[-1].kind == "select"
        shown = (
            screen.reachable
            if is_selection or (node.opens_a_dialog and not screen.is_web_page)
            else screen.new_since(earlier)
        )
        offered = moves.offered(shown, screen, path)
        if path[0].kind == "select":  # Settings do not depend on what is selected.
            offered = [move for move in offered if move.kind in ("menu", "press", "text", "form")]
            offered = [move for move in offered if move.kind == "menu" or not is_selection]
        page = path[0] if path[0].kind == "select" else None, screen.front and screen.front.name, tuple(offered)
        if screen.menu or page not in self._pages:  # Two routes may lead to one dialog.
            self._pages.add(page)
            self._queue(
                node, [replace(move, before=path[-1].before) if move.kind == "option" else move for move in offered]
            )
