"""Finishes what `close_all` begins. That only asks windows to close, and a save prompt keeps one open."""

import json
import os
import signal
import subprocess
from collections import Counter
from contextlib import suppress
from fnmatch import fnmatchcase

from waa_rl.envs.waa.in_guest.memories import empty_clipboard, forget_recovery, forget_searches, forget_tabs
from waa_rl.envs.waa.in_guest.window_list import Window, dll, on_windows, open_windows, pid_of, wait_until

DYING_SECONDS = 5
TASKBAR_SECONDS = 15
WM_CLOSE, WM_COMMAND, TDM_CLICK_BUTTON = 0x10, 0x111, 0x466
NO, CANCEL = 7, 2
ESCAPE, MODIFIERS, KEY_UP = 0x1B, (0x10, 0x11, 0x12, 0x5B, 0x5C), 2


def press_escape() -> None:
    """Close the Start menu or a context menu. With a modifier that a killed run left down, Esc would open one."""
    user32 = dll("user32")
    for key in MODIFIERS:
        if user32.GetAsyncKeyState(key) & 0x8000:
            user32.keybd_event(key, 0, KEY_UP, 0)
    user32.keybd_event(ESCAPE, 0, 0, 0)
    user32.keybd_event(ESCAPE, 0, KEY_UP, 0)


def taskbar() -> int:
    return int(dll("user32").FindWindowW("Shell_TrayWnd", None))


def await_taskbar() -> bool:
    """Windows starts Explorer again when it has been killed, unless a policy turns that off."""
    if wait_until(taskbar, TASKBAR_SECONDS):
        return True
    subprocess.Popen("explorer.exe", stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    return wait_until(taskbar, TASKBAR_SECONDS)


class Leftovers:
    def __init__(self, spared: list[str]) -> None:
        self.spared = spared
        self.answers: Counter[Window] = Counter()

    def is_spared(self, window: Window) -> bool:
        return any(fnmatchcase(window.title.lower(), pattern.lower()) for pattern in self.spared)

    def windows(self) -> list[Window]:
        return [window for window in open_windows() if not self.is_spared(window)]

    def of_unspared_programs(self) -> list[Window]:
        found = open_windows()
        kept = {window.pid for window in found if self.is_spared(window)}
        return [window for window in found if window.pid not in kept]

    def dismiss(self) -> bool:
        """Answer each dialog with No or Cancel in turn, and close what it blocked. Return whether all have gone."""
        for window in self.of_unspared_programs() if on_windows() else ():
            if window.is_dialog:
                button = CANCEL if self.answers[window] % 2 else NO
                self.answers[window] += 1
                for message in (WM_COMMAND, TDM_CLICK_BUTTON):  # A task dialog takes only the second.
                    dll("user32").PostMessageW(window.handle, message, button, 0)
            elif dll("user32").IsWindowEnabled(window.handle):
                dll("user32").PostMessageW(window.handle, WM_CLOSE, 0, 0)
        return not self.windows()

    def kill(self) -> list[Window]:
        doomed = [window for window in self.of_unspared_programs() if window.killable]
        for pid in {window.pid for window in doomed}:
            with suppress(OSError):  # Whatever survives is reported.
                os.kill(pid, getattr(signal, "SIGKILL", signal.SIGTERM))
        if doomed:
            wait_until(lambda: not self.windows(), DYING_SECONDS)
        return doomed


def erase_traces() -> tuple[list[str], list[str]]:
    """Return what stayed: first what could earn the next episode a false reward, and then the rest."""
    press_escape()
    faults, warnings = [], []
    if not empty_clipboard():
        faults.append("a program keeps the clipboard from being emptied")
    if all(window.program != "notepad.exe" for window in open_windows()):  # It may be spared.
        if not forget_tabs():
            faults.append("Notepad's saved tabs cannot be deleted")
        if not forget_searches():
            warnings.append("Notepad's settings.dat is in use, so it may remember what was searched for")
    return faults, warnings


def main(seconds: float, spared: list[str]) -> None:
    """Print the windows that were killed and those that are left, and what else is amiss."""
    leftovers, shell = Leftovers(spared), pid_of(taskbar()) if on_windows() else None
    killed = [] if wait_until(leftovers.dismiss, seconds) else leftovers.kill()
    if any(window.program.startswith("soffice") for window in killed):
        forget_recovery()
    faults, warnings = erase_traces() if on_windows() else ([], [])
    if any(window.pid == shell for window in killed) and not await_taskbar():
        faults.append("the taskbar did not come back after Explorer was ended")
    titles = {"killed": [one.title for one in killed], "left": [one.title for one in leftovers.windows()]}
    print(json.dumps({**titles, "faults": faults, "warnings": warnings}))
