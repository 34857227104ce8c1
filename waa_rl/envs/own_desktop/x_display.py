"""An X display. xdotool sends the input, because it follows the user's keyboard layout and leaves it as it is."""

import os
import shutil
import subprocess
from collections.abc import Sequence

from PIL import Image, ImageGrab

from waa_rl.envs.own_desktop.screen import Event
from waa_rl.episode import Fault
from waa_rl.errors import UserError

_SECONDS = 30
_PAUSE = "sleep", "0.02"


def _words(event: Event) -> tuple[str, ...]:
    way = "down" if event.is_down else "up"
    return {
        "move": ("mousemove", *map(str, event.point)),
        "button": (f"mouse{way}", str(event.code)),
        "key": (f"key{way}", hex(event.code)),
        "tap": ("key", hex(event.code)),
    }[event.kind]


class XDisplay:
    def __init__(self, display: str) -> None:
        self.name, self._display = f"the display {display}", display
        self._focused = ""

    def connect(self) -> None:
        if not self._display:
            raise UserError("env=desktop has no desktop, as DISPLAY is not set. Give env.display=:0, or env.vnc.")
        if os.environ.get("WAYLAND_DISPLAY") and self._display == os.environ.get("DISPLAY"):
            raise UserError("This session uses Wayland, whose screen X cannot see. Share it over VNC, and set env.vnc.")
        if not shutil.which("xdotool"):
            raise UserError("env=desktop needs xdotool for an X display. On Debian: sudo apt install xdotool")
        try:
            self.picture()
        except Fault as fault:
            raise UserError(f"env.display={self._display}: {fault.message}. Check its name and XAUTHORITY.") from None

    def _xdotool(self, *words: str) -> subprocess.CompletedProcess[str]:
        try:
            return subprocess.run(
                ["xdotool", *words],
                env=os.environ | {"DISPLAY": self._display},
                capture_output=True,
                text=True,
                timeout=_SECONDS,
                start_new_session=True,  # Otherwise Ctrl-C could end it between a press and its release.
            )
        except subprocess.TimeoutExpired:
            raise Fault("timeout", f"{self.name} did not answer in {_SECONDS} s") from None

    def picture(self) -> Image.Image:
        try:
            picture = ImageGrab.grab(xdisplay=self._display)
        except OSError as error:
            raise Fault("screenshot", f"{self.name} cannot be read ({error})") from None
        self._focused = self._xdotool("getactivewindow").stdout.strip()
        return picture

    def send(self, events: Sequence[Event]) -> None:
        # To say yes, the user may have left the window that was in front when the agent looked.
        if self._focused and self._xdotool("getactivewindow").stdout.strip() != self._focused:
            self._xdotool("windowactivate", self._focused, "sleep", "0.3")
        self._focused = ""
        done = self._xdotool(*(word for event in events for word in (*_words(event), *_PAUSE)))
        if done.returncode:
            raise Fault("action", f"xdotool failed on {self.name}: {done.stderr.strip()[-200:]}")

    def disconnect(self) -> None:
        return
