"""Sets up a template's episode. A command line is short, so the files come in several calls.

The episode's folder is Tasks/NAME. Its private folder holds the checker, a copy of the starting files, and a list of
the user's other files, by which the check notices what an episode has left outside its own folder.
"""

import base64
import json
import os
import re
import shutil
import stat
from pathlib import Path
from typing import Optional

TASKS, PRIVATE = "~/Tasks", "~/AppData/Local/waa_rl"
START, OUTSIDE = "start", "outside.json"

Piece = tuple[str, str, Optional[str]]
"""A part of a file: its destination, its path, and the base64 data to append, or None for a folder."""

_EPISODE = re.compile("task-[0-9a-f]{8}")
_WATCHED = ("Desktop", "Documents", "Downloads", "Music", "Pictures", "Videos", "Tasks")
_MAX_OUTSIDE = 20_000


def outside() -> dict[str, Optional[str]]:
    """List the user's own folders and the files beside them. A file maps to its size and time, a folder to None."""
    home = Path("~").expanduser()
    found: dict[str, Optional[str]] = {}
    paths = [path for path in sorted(home.iterdir()) if path.name in _WATCHED or path.is_file()]
    for path in paths:
        try:
            status = path.lstat()
            is_folder = stat.S_ISDIR(status.st_mode) and not getattr(status, "st_reparse_tag", False)
            if is_folder and len(paths) < _MAX_OUTSIDE:
                paths += [inner for inner in sorted(path.iterdir()) if not _EPISODE.fullmatch(inner.name)]
        except OSError:  # It has just gone, or Windows keeps it to itself.
            continue
        name = f"~/{path.relative_to(home).as_posix()}"
        found[name] = None if stat.S_ISDIR(status.st_mode) else f"{status.st_size} {status.st_mtime_ns}"
    return found


def main(name: str, first: bool, pieces: list[Piece], file_time: int) -> None:
    task, private = Path(TASKS, name).expanduser(), Path(PRIVATE, name).expanduser()
    if first:
        for earlier in [*task.parent.glob("task-*"), *private.parent.glob("task-*")]:
            if _EPISODE.fullmatch(earlier.name):
                shutil.rmtree(earlier, ignore_errors=True)  # What a program still holds goes next time.
        task.mkdir(parents=True)
        (private / START).mkdir(parents=True)
        (private / OUTSIDE).write_text(json.dumps(outside()))
    roots = {"private": [private], "start": [private / START], "task": [task], "both": [private / START, task]}
    for where, path, data in pieces:
        for root in roots[where]:
            (root / path if data is None else (root / path).parent).mkdir(parents=True, exist_ok=True)
            if data is not None:
                with (root / path).open("ab") as file:
                    file.write(base64.b64decode(data))
    for written in [task, *task.rglob("*")]:
        os.utime(written, (file_time, file_time))
