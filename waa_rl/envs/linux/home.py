"""The files that a new HOME holds before a task adds its own."""

import random
import re
from collections.abc import Sequence
from pathlib import Path
from string import Template

from waa_rl.actions.types import Size
from waa_rl.envs.apps import App
from waa_rl.envs.linux.launching import launch_command
from waa_rl.envs.linux.sandbox import HOME
from waa_rl.envs.state.files import State, Stored, with_folders
from waa_rl.episode import Box

_FOLDERS = ("Documents", "Downloads")

# Nothing moves or appears by itself, so equal states give equal screenshots.
_GTK = """[Settings]
gtk-theme-name=Adwaita
gtk-icon-theme-name=Adwaita
gtk-font-name=DejaVu Sans 10
gtk-cursor-blink=false
gtk-enable-animations=false
gtk-recent-files-enabled=false
"""

_MIME_INFO = '<mime-info xmlns="http://www.freedesktop.org/standards/shared-mime-info">{}</mime-info>'
_MIME_TYPE = '<mime-type type="{0}"><comment>{1} file</comment><glob pattern="*{1}" weight="100"/></mime-type>'

_OPENBOX = """<openbox_config xmlns="http://openbox.org/3.4/rc">
  <theme><name>Clearlooks</name><titleLayout>LMC</titleLayout><animateIconify>no</animateIconify></theme>
  <desktops><number>1</number></desktops>
  <placement><policy>Smart</policy><center>yes</center></placement>
  <keyboard>
    <keybind key="A-F4"><action name="Close"/></keybind>
    <keybind key="A-Tab"><action name="NextWindow"/></keybind>
  </keyboard>
  <mouse>
    <context name="Client">
      <mousebind button="Left" action="Press">$focus</mousebind>
      <mousebind button="Middle" action="Press">$focus</mousebind>
      <mousebind button="Right" action="Press">$focus</mousebind>
    </context>
    <context name="Titlebar">
      <mousebind button="Left" action="Press">$focus</mousebind>
      <mousebind button="Left" action="Drag"><action name="Move"/></mousebind>
      <mousebind button="Left" action="DoubleClick"><action name="ToggleMaximize"/></mousebind>
    </context>
    <context name="Top Bottom Left Right TLCorner TRCorner BLCorner BRCorner">
      <mousebind button="Left" action="Drag"><action name="Resize"/></mousebind>
    </context>
    <context name="Maximize">
      <mousebind button="Left" action="Click"><action name="ToggleMaximize"/></mousebind>
    </context>
    <context name="Close"><mousebind button="Left" action="Click"><action name="Close"/></mousebind></context>
  </mouse>
  <applications>
    <application type="normal">
      <focus>yes</focus>
      <maximized>no</maximized>
      <position force="yes"><x>$x</x><y>$y</y></position>
      <size><width>$width</width><height>$height</height></size>
    </application>
  </applications>
</openbox_config>
"""


def window_box(screen: Size, shift: float, seed: str) -> Box:
    """Choose the box in which windows open. It leaves up to `shift` of the screen's width and height free."""
    draw = random.Random(seed)
    spare = [round(side * shift) for side in screen]
    left, top = (draw.randint(0, room) for room in spare)
    return left, top, left + screen[0] - spare[0], top + screen[1] - spare[1]


def mounts_in_home(apps: Sequence[App]) -> list[str]:
    """These exist only if the user's own home has the same path as the sandbox's."""
    return [str(path.relative_to(HOME)) for app in apps for path in app.mounts if path.is_relative_to(HOME)]


def home_files(window: Box, apps: Sequence[App]) -> State:
    left, top, right, bottom = window
    focus = '<action name="Focus"/><action name="Raise"/>'
    geometry = {"x": left, "y": top, "width": right - left - 2, "height": bottom - top - 25}  # minus the frame
    texts = {
        ".config/gtk-3.0/settings.ini": _GTK,
        ".config/openbox/rc.xml": Template(_OPENBOX).substitute(geometry, focus=focus),
        ".config/user-dirs.dirs": 'XDG_DOCUMENTS_DIR="$HOME/Documents"\nXDG_DOWNLOAD_DIR="$HOME/Downloads"\n',
        ".config/gtk-3.0/bookmarks": "".join(f"file://{HOME}/{folder}\n" for folder in _FOLDERS),
        **_associations(apps),
    }
    above_mounts = [str(Path(path).parent) for path in mounts_in_home(apps) if "/" in path]
    files: State = dict.fromkeys((*_FOLDERS, *above_mounts))
    files |= {path: Stored(text.encode()) for path, text in texts.items()}
    for app in apps:
        files |= app.profile_files(geometry)
    return with_folders(files)


def _associations(apps: Sequence[App]) -> dict[str, str]:
    """The files by which a double click starts an application."""
    untyped = (ending for app in apps for ending, kind in app.opens.items() if not kind)
    own_types = {ending: f"application/x-ending{ending}" for ending in untyped}
    openers = {own_types.get(ending, kind): app.name for app in apps for ending, kind in app.opens.items()}
    defaults = "".join(f"{kind}={name}.desktop\n" for kind, name in openers.items())
    files = {".config/mimeapps.list": f"[Default Applications]\n{defaults}"}
    for app in apps:
        command = " ".join(map(_as_exec_argument, launch_command(app)))
        entry = f"[Desktop Entry]\nType=Application\nName={app.title}\nExec={command} %F\n"
        files[f".local/share/applications/{app.name}.desktop"] = entry
    if own_types:
        types = "".join(_MIME_TYPE.format(kind, ending) for ending, kind in own_types.items())
        files[".local/share/mime/packages/apps.xml"] = _MIME_INFO.format(types)
    return files


def _as_exec_argument(text: str) -> str:
    """A desktop entry is unescaped twice: as a value, and then as a command line."""
    in_quotes = re.sub(r'(["`$\\])', r"\\\1", text).replace("%", "%%")
    return '"' + in_quotes.replace("\\", "\\\\").replace("\n", "\\n") + '"'
