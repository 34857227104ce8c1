"""Writes a template's files into the episode's folder. A command line is short, so they come in several calls."""

import base64
import re
import shutil
from pathlib import Path


def main(folder: str, first: bool, pieces: list[tuple[str, str | None]]) -> None:
    """A piece is a path, with base64 to append to it or None for a folder."""
    root = Path(folder).expanduser()
    if first:
        for earlier in root.parent.glob("task-*"):
            if re.fullmatch("task-[0-9a-f]{8}", earlier.name):
                shutil.rmtree(earlier, ignore_errors=True)  # what a program still holds goes next time
        root.mkdir(parents=True)
    for path, data in pieces:
        (root / path if data is None else (root / path).parent).mkdir(parents=True, exist_ok=True)
        if data is not None:
            with (root / path).open("ab") as file:
                file.write(base64.b64decode(data))
