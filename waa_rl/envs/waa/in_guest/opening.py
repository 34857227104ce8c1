"""Opens a template's files, waits for their windows and puts each in front. It fails if one does not get there."""

import os
import subprocess
import sys
import time
from pathlib import Path, PureWindowsPath
from typing import Optional

from waa_rl.envs.waa.in_guest.window_list import ROOT_OWNER, Window, dll, on_windows, open_windows, wait_until

WINDOW_SECONDS, FRONT_SECONDS = 60, 10
REUSE_SECONDS = 7  # A program that was left open may show the file in its old window, under the same title.
MOUSE_MOVE, SW_MINIMISE, SW_RESTORE = 1, 6, 9


def launch(command: list[str], path: Optional[Path]) -> None:
    """With no command, the system starts the program that belongs to the path."""
    if on_windows() and path and (not command or path.is_dir()):
        os.startfile(path)  # type: ignore[attr-defined]
        return
    words, nothing = list(map(os.path.expandvars, command)) if on_windows() else ["xdg-open"], subprocess.DEVNULL
    try:  # The guest server waits for whatever holds this process's output.
        subprocess.Popen([*words, *([str(path)] if path else [])], stdin=nothing, stdout=nothing, stderr=nothing)
    except OSError as error:
        sys.exit(f"{words[0]!a} cannot be started ({error.strerror}); install it, or mend the application's file")


def program_of(command: list[str]) -> str:
    return PureWindowsPath(command[0]).name.lower().removesuffix(".exe") + ".exe" if command else ""


def await_window(command: list[str], path: Optional[Path], earlier: list[Window]) -> Window:
    """Wait for a window that is titled after the path, or for a new one of the program."""
    started, name = time.monotonic(), path.stem.lower() if path else ""  # Windows may hide a suffix in the title.
    found: list[Window] = []

    def is_wanted(window: Window) -> bool:
        is_late = time.monotonic() - started > REUSE_SECONDS
        if name and name in window.title.lower() and not window.is_dialog:
            return window not in earlier or is_late
        # A program that puts the file's name in its title is given time to do so.
        return window not in earlier and (not name or (is_late and window.program == program_of(command)))

    def look() -> list[Window]:
        found[:] = filter(is_wanted, open_windows())
        return found

    if not wait_until(look, WINDOW_SECONDS):
        titles = [one.title for one in open_windows()]
        sys.exit(f"no window of {name or command[0]!a} appeared in {WINDOW_SECONDS} s; open are {titles!a}")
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


def main(launches: list[tuple[list[str], Optional[str]]]) -> None:
    """Each launch is a command, and perhaps a path to open with it. The last ends up in front."""
    for command, written in launches:
        path, earlier = Path(written).expanduser() if written else None, open_windows()
        launch(command, path)
        put_in_front(await_window(command, path, earlier))
