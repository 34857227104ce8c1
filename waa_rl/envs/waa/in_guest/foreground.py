"""Prints the title of the window in front, or LogonUI.exe if the guest server's own session is locked."""

import ctypes
import json
import os

from waa_rl.envs.waa.in_guest.window_list import dll, text_of

LOCK_SCREEN = "LogonUI.exe"


class Process(ctypes.Structure):
    _fields_ = (
        ("session", ctypes.c_uint32),
        ("pid", ctypes.c_uint32),
        ("name", ctypes.c_wchar_p),
        ("user", ctypes.c_void_p),
    )


def is_locked(processes: list[Process], own_pid: int) -> bool:
    """Other sessions do not count. While someone watches over RDP, the console's session shows a lock screen."""
    sessions = {one.session for one in processes if one.pid == own_pid}
    return any(one.session in sessions and (one.name or "").lower() == LOCK_SCREEN.lower() for one in processes)


def main() -> None:
    processes, count = ctypes.POINTER(Process)(), ctypes.c_uint32()
    dll("wtsapi32").WTSEnumerateProcessesW(None, 0, 1, ctypes.byref(processes), ctypes.byref(count))
    user32 = dll("user32")
    title = text_of(user32.GetWindowTextW, user32.GetForegroundWindow())
    print(json.dumps(LOCK_SCREEN if is_locked(processes[: count.value], os.getpid()) else title))
