"""The widgets that a "click NAME" question may ask for."""

from collections.abc import Sequence

from waa_rl.envs.linux.widgets import Widget, plain_name
from waa_rl.episode import Label

_CONTROLS = {
    *("button", "toggle button", "check box", "radio button", "combo box", "spin button", "entry", "text", "link"),
    *("menu", "menu item", "check menu item", "radio menu item", "page tab"),
    *("list item", "tree item", "table cell", "table column header"),
}


def labels_of(widgets: Sequence[Widget]) -> list[Label]:
    """While a menu is open, a name means its item and not the toolbar's button, as it does for an expert."""
    controls = [one for one in widgets if one.name and one.role in _CONTROLS and not _is_ghost(one)]
    in_menus = {plain_name(one.name) for one in controls if "menu item" in one.role}
    meant = (one for one in controls if one.role != "button" or plain_name(one.name) not in in_menus)
    return [Label(one.name, one.box) for one in meant]


def _is_ghost(widget: Widget) -> bool:
    """LibreOffice also lists its own menu bar, over the toolbar, though only GTK's is drawn."""
    bar = widget.parent
    return bool(bar and bar.role == "menu bar" and bar.parent and bar.parent.role == "root pane")
