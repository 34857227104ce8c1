"""Lists the windows that a user would see, without those of the shell and the guest server."""

import ctypes
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from typing import Any, Callable, NamedTuple

POLL_SECONDS = 0.1
SERVER_TITLE = r"Administrator: C:\Windows\System32\WindowsPowerShell\v1.0\powershell.exe"  # close_all spares it too
SHELL_CLASSES = ("Progman", "WorkerW", "Shell_TrayWnd", "Shell_SecondaryTrayWnd", "Windows.UI.Core.CoreWindow")
SHELL_PROGRAMS = ("dwm.exe", "csrss.exe", "winlogon.exe", "logonui.exe", "sihost.exe", "svchost.exe")
TERMINALS = ("windowsterminal.exe", "openconsole.exe", "conhost.exe")
DIALOG_CLASS = "#32770"
TOOL_WINDOW, CLOAKED, ROOT_OWNER = 0x80, 14, 3


class Window(NamedTuple):
    handle: int
    title: str
    pid: int
    program: str
    killable: bool
    is_dialog: bool = False


def wait_until(holds: Callable[[], object], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not holds():
        if time.monotonic() >= deadline:
            return False
        time.sleep(POLL_SECONDS)
    return True


def on_windows() -> bool:
    return sys.platform == "win32"


def dll(name: str) -> Any:
    return getattr(ctypes.windll, name)  # type: ignore[attr-defined]


def text_of(read: Any, window: int) -> str:
    buffer = ctypes.create_unicode_buffer(512)
    read(window, buffer, len(buffer))
    return buffer.value


def pid_of(window: int) -> int:
    pid = ctypes.c_uint32()
    dll("user32").GetWindowThreadProcessId(window, ctypes.byref(pid))
    return pid.value


def open_windows() -> list[Window]:
    return windows_on_windows() if on_windows() else windows_on_linux()


def windows_on_windows() -> list[Window]:
    user32, kernel32 = dll("user32"), dll("kernel32")

    def program(pid: int) -> str:
        path, process = ctypes.create_unicode_buffer(1024), kernel32.OpenProcess(0x1000, False, pid)
        kernel32.QueryFullProcessImageNameW(process, 0, path, ctypes.byref(ctypes.c_uint32(len(path))))
        kernel32.CloseHandle(process)
        return PureWindowsPath(path.value).name.lower()

    def shown(window: int) -> bool:
        """Windows keeps suspended apps and parts of its shell "visible", but cloaked or as tool windows."""
        cloaked = ctypes.c_uint32()
        dll("dwmapi").DwmGetWindowAttribute(window, CLOAKED, ctypes.byref(cloaked), 4)
        tool = user32.GetWindowLongW(window, -20) & TOOL_WINDOW
        return bool(user32.IsWindowVisible(window)) and not cloaked.value and not tool

    # This process shares the guest server's console. Under Windows Terminal that is a hidden stand-in window.
    # Sharing it does not make a process the server's: the programs that the server launches may do so too.
    console = kernel32.GetConsoleWindow()
    server = {os.getppid(), pid_of(console), pid_of(user32.GetAncestor(console, ROOT_OWNER))} - {0}
    has_own_console = text_of(user32.GetClassNameW, console) == "ConsoleWindowClass"
    vital = ("", *SHELL_PROGRAMS, *(() if has_own_console else TERMINALS))

    handles: list[int] = []

    def note(window: int, _: object) -> bool:
        handles.append(window)
        return True

    callback = ctypes.WINFUNCTYPE(ctypes.c_int, ctypes.c_int, ctypes.c_void_p)  # type: ignore[attr-defined]
    user32.EnumWindows(callback(note), None)
    found = []
    for window in filter(shown, handles):
        title, kind = text_of(user32.GetWindowTextW, window), text_of(user32.GetClassNameW, window)
        pid = pid_of(window)
        if title not in ("", SERVER_TITLE) and kind not in SHELL_CLASSES and pid not in server:
            name = program(pid)
            found.append(Window(window, title, pid, name, name not in vital, kind == DIALOG_CLASS))
    return found


def windows_on_linux() -> list[Window]:
    def status(pid: int) -> list[str]:
        with suppress(OSError):
            head, _, tail = Path(f"/proc/{pid}/stat").read_text().rpartition(") ")
            return [head.partition("(")[2], *tail.split()]
        return ["", "", "0"]

    ancestors = [os.getpid()]
    while parent := int(status(ancestors[-1])[2]):
        ancestors.append(parent)
    listing = subprocess.run(["wmctrl", "-lp"], capture_output=True, text=True, errors="replace")
    if "Cannot open display" in listing.stderr:  # its exit status is 1 for an empty desktop too
        raise RuntimeError(listing.stderr)
    rows = [line.split(None, 4) for line in listing.stdout.splitlines()]
    # Panels and the desktop are on workspace -1.
    titled = [(int(row[0], 16), row[4], int(row[2])) for row in rows if len(row) == 5 and row[1] != "-1"]
    return [Window(one, title, pid, status(pid)[0], pid > 0) for one, title, pid in titled if pid not in ancestors]
