"""What the explorer reads off one screen: the window in front, its open menu, and its controls."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from waa_rl.envs.linux.widgets import Widget, lineage, plain_name
from waa_rl.envs.templates.steps import TOP_WINDOW
from waa_rl.episode import Box

_DIALOGS = ("dialog", "alert", "file chooser")
_CONFIRMING = ("ok", "save", "create", "rename", "yes", "delete", "select", "done", "close")
"""The toolkits' usual names for the button that ends a dialog, from the likeliest to keep what was done in it."""
ENDING_BUTTONS = (*_CONFIRMING, "cancel", "no", "apply")


def _shared_area(one: Box, other: Box) -> float:
    """As a share of the area that the two cover together."""
    width, height = (min(one[end], other[end]) - max(one[end - 2], other[end - 2]) for end in (2, 3))
    shared = max(width, 0) * max(height, 0)
    return shared / (sum((box[2] - box[0]) * (box[3] - box[1]) for box in (one, other)) - shared)


def is_in_a_menu(widget: Widget) -> bool:
    return bool(widget.parent and widget.parent.role in ("menu", "popup menu", "combo box") and "menu" in widget.role)


def is_inside(widget: Widget, *roles: str) -> bool:
    return any(holder.role in roles for holder in lineage(widget.parent))


@dataclass(frozen=True)
class Screen:
    widgets: Sequence[Widget]

    @cached_property
    def _windows(self) -> list[Widget]:
        roots = (lineage(widget)[0] for widget in self.widgets)
        return list({id(root): root for root in roots if root.role != TOP_WINDOW}.values())

    @cached_property
    def front(self) -> Widget | None:
        top = next((widget for widget in self.widgets if widget.role == TOP_WINDOW), None)
        return (
            max(self._windows[::-1], key=lambda window: _shared_area(window.box, top.box), default=None)
            if top
            else None
        )

    @cached_property
    def in_front(self) -> list[Widget]:
        return [widget for widget in self.widgets if lineage(widget)[0] is self.front]

    @cached_property
    def menu(self) -> list[Widget]:
        """The items of the open menus. GTK lists those of a combo box twice."""
        items = (one for one in self.widgets if is_in_a_menu(one) and (one.name or "menu item" in one.role))
        return list({(one.name, one.box): one for one in items}.values())

    @property
    def reachable(self) -> list[Widget]:
        """The menu bar behind a dialog is still in the tree, but takes no click."""
        return self.menu or self.in_front

    def is_dialog(self, first: "Screen") -> bool:
        """Whether a dialog is in front. `first` is the screen at the start."""
        if self.front is None or first.front is None:
            return False
        has_lost_its_menus = first.has("menu bar") and not self.has("menu bar") and self.front.name != first.front.name
        return self.front.role in _DIALOGS or has_lost_its_menus

    @property
    def is_web_page(self) -> bool:
        return self.has("document web")

    def has(self, role: str) -> bool:
        return any(widget.role == role for widget in self.in_front)

    def confirming_button(self) -> Widget | None:
        enabled = (one for one in self.in_front if one.role == "button" and "enabled" in one.states)
        # A dialog's own buttons are its lowest. A page of it may have others of the same name.
        buttons = {plain_name(one.name): one for one in sorted(enabled, key=lambda one: one.box[1])}
        lowest = max(buttons.values(), key=lambda one: one.box[1], default=None)
        found = (buttons[name] for name in _CONFIRMING if name in buttons)
        return next((one for one in found if lowest and (one.is_level_with(lowest) or one.name != "Delete")), None)

    def new_since(self, earlier: "Screen") -> list[Widget]:
        known = {(one.name, one.role, one.box) for one in earlier.widgets}
        return [one for one in self.reachable if (one.name, one.role, one.box) not in known]

    def at(self, widget: Widget) -> Widget | None:
        """The widget of an earlier screen, as it is now."""
        return next((one for one in self.widgets if (one.role, one.box) == (widget.role, widget.box)), None)
