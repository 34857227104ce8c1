"""A small GTK editor with the traps that real applications set an explorer. It runs in the sandbox."""

import json
import sys
import time
from pathlib import Path

import gi

gi.require_version("Gtk", "3.0")
from gi.repository import Gdk, Gtk  # noqa: E402

STORE = Path.home() / ".config/jotter.json"
settings = json.loads(STORE.read_text()) if STORE.exists() else {}  # Defaults are never written by themselves.
document = Path(sys.argv[1]) if sys.argv[1:] else None
window = Gtk.Window(title=f"{document.name if document else 'Untitled'} - Jotter")
view = Gtk.TextView()
text = view.get_buffer()
text.set_text(document.read_text() if document else "")


def box(*children, vertical=True):
    holder = Gtk.Box(orientation=Gtk.Orientation.VERTICAL if vertical else Gtk.Orientation.HORIZONTAL, spacing=12)
    for child in children:
        holder.pack_start(child, child is view, True, 0)
    return holder


def tick(label, key):
    button = Gtk.CheckButton(label=label, active=settings.get(key, False))
    button.connect("toggled", lambda _: settings.update({key: button.get_active()}))
    return button


def preferences(_):
    dialog = Gtk.Dialog(title="Preferences", transient_for=window, modal=True)
    dialog.add_button("Close", 0)
    themes = Gtk.ComboBoxText()
    for name in ("Light", "Dark", "Sepia"):
        themes.append(name.lower(), name)
    themes.set_active_id(settings.get("theme", "light"))
    themes.connect("changed", lambda _: settings.update(theme=themes.get_active_id()))
    pages = Gtk.Notebook()
    pages.append_page(box(tick("Play <b>sounds</b> for $5", "sounds")), Gtk.Label(label="General"))
    twins = tick("Enabled", "first"), tick("Enabled", "second")
    theme = box(Gtk.Label(label="Colour theme:"), themes, vertical=False)
    dated = tick(time.strftime("Write dates as %d.%m.%Y"), "dates")  # Tomorrow no widget has this label.
    pages.append_page(box(theme, tick("Show a ruler", "ruler"), *twins, dated), Gtk.Label(label="Looks"))
    dialog.get_content_area().add(pages)
    dialog.show_all()
    settings["dialog_x"] = window.get_position()[0]  # Merely opening it writes this.
    dialog.run()
    dialog.destroy()


def shout(_):
    if bounds := text.get_selection_bounds():
        loud = text.get_text(*bounds, False).upper()
        text.delete(*bounds)
        text.insert_at_cursor(loud)


def save(_, key):
    if key.keyval == Gdk.KEY_s and key.state & Gdk.ModifierType.CONTROL_MASK and document:
        document.write_text(text.get_text(*text.get_bounds(), False))


def menu(title, **items):
    top = Gtk.MenuItem(label=title, submenu=Gtk.Menu())
    for label, action in items.items():
        item = Gtk.MenuItem(label=label.replace("_", " "))
        item.connect("activate", action)
        top.get_submenu().append(item)
    return top


bar = Gtk.MenuBar()
bar.append(menu("Edit", Shout=shout, Normal_Size=lambda _: settings.update(zoom=100), Preferences=preferences))
window.add(box(bar, view))
window.connect("key-press-event", save)
window.connect("destroy", Gtk.main_quit)
window.show_all()
view.grab_focus()
Gtk.main()
STORE.write_text(json.dumps(settings))  # Settings are written only at the end.
