"""Reads the visible widgets from the applications' accessibility trees."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from typing import Any

import gi
from Xlib import X
from Xlib.error import XError

from .activity import settle

gi.require_version("Atspi", "2.0")
from gi.repository import Atspi, GLib  # noqa: E402

Box = tuple[int, int, int, int]

_MAX_CHILDREN = 2000
_MAX_TEXT = 2000
_TITLE_HEIGHT = 20
_CLIPPING = {"scroll pane", "viewport", "document web", "table", "tree table", "layered pane"}
_CELL = re.compile("[a-z]{1,3}[1-9][0-9]{0,5}")
_MENUS = {"menu", "combo box"}
_STATES = {
    "checked": (Atspi.StateType.CHECKED, Atspi.StateType.PRESSED),
    "selected": (Atspi.StateType.SELECTED,),
    "enabled": (Atspi.StateType.ENABLED, Atspi.StateType.SENSITIVE),
}

_WAKING_SECONDS = 0.2
_awake: set[Any] = set()

Atspi.set_timeout(600_000, 600_000)  # The client enforces its own timeout.


@dataclass(frozen=True)
class _Window:
    box: Box
    title: str
    popup: bool


def _overlap(a: Box, b: Box) -> Box:
    return max(a[0], b[0]), max(a[1], b[1]), min(a[2], b[2]), min(a[3], b[3])


def _area(box: Box) -> int:
    return max(box[2] - box[0], 0) * max(box[3] - box[1], 0)


def _likeness(a: Box, b: Box) -> float:
    shared = _area(_overlap(a, b))
    return shared / max(_area(a) + _area(b) - shared, 1)


def _holds_middle(outer: Box, inner: Box) -> bool:
    return outer[0] <= (inner[0] + inner[2]) // 2 < outer[2] and outer[1] <= (inner[1] + inner[3]) // 2 < outer[3]


def _box(node: Any) -> Box:
    found = Atspi.Component.get_extents(node, Atspi.CoordType.SCREEN)
    return found.x, found.y, found.x + found.width, found.y + found.height


def _x_windows(display: Any) -> Iterator[_Window]:
    """Yield the visible X windows, from the bottom of the stack to the top."""
    name = display.get_atom("_NET_WM_NAME")
    root = display.screen().root
    clients = root.get_full_property(display.get_atom("_NET_CLIENT_LIST"), X.AnyPropertyType).value
    framed = {}
    for client in (display.create_resource_object("window", number) for number in clients):
        with suppress(XError):
            framed[client.query_tree().parent.id] = client.get_full_text_property(name) or ""
    for window in root.query_tree().children:
        with suppress(XError):
            attributes = window.get_attributes()
            if attributes.map_state == X.IsViewable and attributes.win_class == X.InputOutput:
                at = window.get_geometry()
                box = at.x, at.y, at.x + at.width, at.y + at.height
                yield _Window(box, framed.get(window.id, ""), window.id not in framed)


class _Walk:
    def __init__(self, display: Any, parts: list[str] | None) -> None:
        self._parts = parts
        self._is_office, self._y_offset = False, 0
        self.found: list[dict[str, Any]] = []
        self._windows = list(_x_windows(display))
        self._screen = 0, 0, display.screen().width_in_pixels, display.screen().height_in_pixels

    def application(self, node: Any) -> None:
        self._is_office = node.get_name() == "soffice"
        layers: dict[tuple[Box, str], list[int]] = {}  # by box and title, the X windows that are still to be matched
        windows = []
        for window in _children(node):
            with suppress(GLib.Error):
                states = window.get_state_set()
                if states.contains(Atspi.StateType.SHOWING) and not states.contains(Atspi.StateType.ICONIFIED):
                    windows.append((window, _box(window), window.get_name(), states.contains(Atspi.StateType.ACTIVE)))
        for window, box, title, is_active in windows:
            fits = [_likeness(box, x.box) + (x.title == title) / 4 for x in self._windows]
            best = layers.setdefault((box, title), [layer for layer, fit in enumerate(fits) if fit == max(fits)])
            if best:  # Among windows that look alike, the active one is on top.
                layer = best[0] if len(best) == 1 else best.pop(-1 if is_active else 0)
                self._y_offset = 0
                with suppress(GLib.Error):
                    self._visit(window, None, layer, self._windows[layer].box)

    def top_window(self) -> None:
        for layer in [layer for layer, window in enumerate(self._windows) if not window.popup][-1:]:
            index = self._add("", "top window", "", self._windows[layer].box, None, layer)
            self.found[index]["covered"] = False  # A point in it may be meant to hit an open menu.

    def _visit(self, node: Any, parent: int | None, layer: int, clip: Box, in_menu: bool = False) -> None:
        """Record a node and its descendants. `layer` is the index of the X window that its parent is drawn in."""
        states = node.get_state_set()
        if not states.contains(Atspi.StateType.SHOWING):
            return
        role, interfaces = node.get_role_name(), node.get_interfaces()
        box = _box(node) if "Component" in interfaces else (0, 0, 0, 0)
        if role == "root pane" and parent is not None and self._is_office:
            self._y_offset = self.found[parent]["box"][1] - box[1]
        box = self._corrected(node, box)
        for above, window in list(enumerate(self._windows))[:layer:-1]:
            fits = _area(_overlap(box, window.box)) >= 0.9 * _area(box) > 0
            if window.popup and fits and (in_menu or _likeness(box, window.box) > 0.6):
                layer, clip = above, window.box
                break
        else:
            if in_menu and role == "list" and not self._windows[layer].popup:  # Qt lists a closed combo box's items.
                return
        seen = _overlap(_overlap(box, clip), self._screen)
        text = Atspi.Text.get_text(node, 0, -1)[:_MAX_TEXT] if "Text" in interfaces else ""
        index = self._add(node.get_name() or _label(node), role, text, seen, parent, layer)
        self.found[index]["states"] = [name for name, kinds in _STATES.items() if any(map(states.contains, kinds))]
        if text and role != "table cell" and (role == "paragraph" or states.contains(Atspi.StateType.MULTI_LINE)):
            self._words(node, text, index, layer)
        is_sheet = role == "table" and parent is not None and self.found[parent]["role"] == "document spreadsheet"
        children = self._cells(node) if is_sheet else _children(node)
        for child in children:
            with suppress(GLib.Error):  # The child has just disappeared.
                self._visit(child, index, layer, seen if role in _CLIPPING else clip, role in _MENUS)

    def _corrected(self, node: Any, box: Box) -> Box:
        """LibreOffice at times leaves its menu bar's height out of the boxes of all but its GTK widgets."""
        if not self._y_offset or node.get_attributes().get("toolkit") == "gtk":
            return box
        return box[0], box[1] + self._y_offset, box[2], box[3] + self._y_offset

    def _add(self, name: str, role: str, text: str, box: Box, parent: int | None, layer: int) -> int:
        above = self._windows[layer + 1 :]
        covered = any(_holds_middle(window.box, box) for window in above)
        # A window counts as visible if its title bar is. Menus and tooltips soon close, so they hide nothing.
        left, top, right, _ = self._windows[layer].box
        face = _overlap((left, top, right, top + _TITLE_HEIGHT), self._screen) if parent is None else box
        hidden = any(_holds_middle(window.box, face) for window in above if not window.popup)
        text = text.replace("\ufffc", "")  # This character stands for an embedded child.
        about = {"name": name, "role": role, "text": text, "box": box, "parent": parent}
        self.found.append(about | {"covered": covered, "hidden": hidden, "states": []})
        return len(self.found) - 1

    def _words(self, node: Any, text: str, parent: int, layer: int) -> None:
        for word in re.finditer(r"\w+", text):
            if self._parts is None or word[0].casefold() in self._parts:
                at = Atspi.Text.get_range_extents(node, *word.span(), Atspi.CoordType.SCREEN)
                box = self._corrected(node, (at.x, at.y, at.x + at.width, at.y + at.height))
                self._add(word[0], "word", word[0], _overlap(box, self.found[parent]["box"]), parent, layer)

    def _cells(self, sheet: Any) -> Iterator[Any]:
        """A sheet has billions of children, so it is asked for cells by row and column."""
        if self._parts is not None:
            cell_indices = [_row_and_column(part) for part in self._parts if _CELL.fullmatch(part)]
        else:
            left, top, right, bottom = _box(sheet)
            corners = (left + 2, top + 2), (right - 2, bottom - 2)
            cells = [Atspi.Component.get_accessible_at_point(sheet, *at, Atspi.CoordType.SCREEN) for at in corners]
            (row, column), (last_row, last_column) = (_row_and_column(cell.get_name()) for cell in cells)
            cell_indices = list(product(range(row, last_row + 1), range(column, last_column + 1)))
        return filter(None, (Atspi.Table.get_accessible_at(sheet, *indices) for indices in cell_indices))


def _row_and_column(address: str) -> tuple[int, int]:
    """Return the zero-based row and column of a cell such as B5."""
    letters = address.lower().rstrip("0123456789")
    column = sum(26**power * (ord(letter) - ord("a") + 1) for power, letter in enumerate(letters[::-1]))
    return int(address[len(letters) :]) - 1, column - 1


def _children(node: Any) -> Iterator[Any]:
    return filter(None, map(node.get_child_at_index, range(min(node.get_child_count(), _MAX_CHILDREN))))


def _label(node: Any) -> str:
    for relation in node.get_relation_set():
        if relation.get_relation_type() == Atspi.RelationType.LABELLED_BY and relation.get_n_targets():
            return str(relation.get_target(0).get_name())
    return ""


def _wake(application: Any) -> None:
    """Chromium and Electron build their tree only once they are asked what a screen reader would ask."""
    if application in _awake or application.get_toolkit_name() != "Chromium":
        return
    _awake.add(application)
    for window in _children(application):
        window.get_attributes()
        window.get_relation_set()
    settle(lambda: b"", _WAKING_SECONDS, 10)


def widgets(display: Any, parts: list[str] | None) -> list[dict[str, Any]]:
    """List the widgets in tree order. Boxes are clipped to their containers, and may be empty.

    Cells and words are many, so `parts` can name the only ones wanted, in lower case.
    """
    desktop = Atspi.get_desktop(0)
    for application in _children(desktop):
        with suppress(GLib.Error):
            _wake(application)
    walk = _Walk(display, parts)
    for application in _children(desktop):
        with suppress(GLib.Error):
            walk.application(application)
    walk.top_window()
    return walk.found
