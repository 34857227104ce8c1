"""Erases what Windows and its programs remember of an episode after their windows have gone."""

import ctypes
import os
import shutil
import time
from pathlib import Path
from typing import Callable

NOTEPAD = "Packages/Microsoft.WindowsNotepad_8wekyb3d8bbwe"
_TRIES, _PAUSE_SECONDS = 20, 0.1


def _keep_trying(attempt: Callable[[], bool]) -> bool:
    """A program that is still ending may hold a file or the clipboard for a moment."""
    for _ in range(_TRIES):
        if attempt():
            return True
        time.sleep(_PAUSE_SECONDS)
    return False


def _removed(path: Path) -> bool:
    try:
        shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
    except OSError:
        return False
    return True


def empty_clipboard() -> bool:
    user32 = ctypes.windll.user32  # type: ignore[attr-defined]
    if not _keep_trying(lambda: bool(user32.OpenClipboard(None))):
        return False
    is_empty = bool(user32.EmptyClipboard())
    user32.CloseClipboard()
    return is_empty


def forget_tabs() -> bool:
    """Windows 11's Notepad reopens its tabs, with their unsaved text."""
    state = Path(os.environ["LOCALAPPDATA"], NOTEPAD, "LocalState")
    return _keep_trying(lambda: _removed(state / "TabState") and _removed(state / "WindowState"))


def forget_searches() -> bool:
    """The last terms of Find and Replace are among Notepad's settings."""
    return _keep_trying(lambda: _removed(Path(os.environ["LOCALAPPDATA"], NOTEPAD, "Settings/settings.dat")))


def forget_recovery() -> None:
    """Clear LibreOffice's recovery list, or after being killed it would always open with Document Recovery."""
    profiles = Path(os.environ.get("APPDATA", "~/.config")).expanduser()
    for path in profiles.glob("[Ll]ibre[Oo]ffice/*/user/registrymodifications.xcu"):
        lines = path.read_bytes().splitlines(keepends=True)
        recovery = b'<item oor:path="/org.openoffice.Office.Recovery/Recovery'
        kept = path.with_suffix(".new")
        kept.write_bytes(b"".join(line for line in lines if not line.startswith(recovery)))
        kept.replace(path)
