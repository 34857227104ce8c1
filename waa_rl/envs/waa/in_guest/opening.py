"""Opens a template's files, waits for their windows and puts each in front. It fails if one does not get there."""

import os
import subprocess
import sys
import time
from pathlib import Path

from waa_rl.envs.waa.in_guest.window_list import ROOT_OWNER, Window, dll, on_windows, open_windows, wait_until

WINDOW_SECONDS, FRONT_SECONDS = 60, 10
REUSE_SECONDS = 7  # A program that was left open may show the file in its old window, under the same title.
MOUSE_MOVE, SW_MINIMISE, SW_RESTORE = 1, 6, 9


def launch(app: str, path: Path) -> None:
    """Notepad is named, because Windows asks which program to use once several have registered for text files."""
    if on_windows() and (app != "editor" or path.is_dir()):
        os.startfile(path)  # type: ignore[attr-defined]
        return
    program, nothing = "notepad.exe" if on_windows() else "xdg-open", subprocess.DEVNULL
    # The guest server waits for whatever holds this process's output.
    subprocess.Popen([program, str(path)], stdin=nothing, stdout=nothing, stderr=nothing)


def await_window(name: str, earlier: list[Window]) -> Window:
    started = time.monotonic()
    found: list[Window] = []

    def look() -> list[Window]:
        named = [one for one in open_windows() if name.lower() in one.title.lower() and not one.is_dialog]
        found[:] = [one for one in named if one not in earlier or time.monotonic() - started > REUSE_SECONDS]
        return found

    if not wait_until(look, WINDOW_SECONDS):
        titles = [one.title for one in open_windows()]
        sys.exit(f"no window titled {name!a} appeared in {WINDOW_SECONDS} s; open are {titles!a}")
    return found[0]


def put_in_front(window: Window) -> None:
    if not on_windows():
        subprocess.run(["wmctrl", "-ia", hex(window.handle)], check=True)
        return
    user32 = dll("user32")

    def is_in_front() -> bool:
        """A dialog of its own, such as a tip of the day, may be above it."""
        return bool(user32.GetAncestor(user32.GetForegroundWindow(), ROOT_OWNER) == window.handle)

    # This returns once the window handles messages, so its program has finished starting.
    user32.SendMessageTimeoutW(window.handle, 0, 0, 0, 0, 1000 * FRONT_SECONDS, None)
    if not is_in_front():
        user32.mouse_event(MOUSE_MOVE, 0, 0, 0, 0)  # Windows lets the process that made the last input choose.
        user32.SetForegroundWindow(window.handle)
    if not wait_until(is_in_front, 1):
        user32.ShowWindow(window.handle, SW_MINIMISE)
        user32.ShowWindow(window.handle, SW_RESTORE)
    if not wait_until(is_in_front, FRONT_SECONDS):
        sys.exit(f"the window {window.title!a} cannot be put in front")


def main(app: str, paths: list[str]) -> None:
    for path in (Path(one).expanduser() for one in paths):
        earlier = open_windows()
        launch(app, path)
        put_in_front(await_window(path.stem, earlier))  # Windows may hide a suffix in the title.
