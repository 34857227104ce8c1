"""A `demo.yaml` and its screenshots. A user wrote it, so a mistake in it is an error, and is not left out."""

from itertools import count
from pathlib import Path
from typing import Any

import yaml

from waa_rl.actions.dialects import DIALECTS, Frame
from waa_rl.actions.types import InvalidAction, from_record, points_of
from waa_rl.data.formats.base import Read, Recording, named_in
from waa_rl.data.stored_screens import StoredScreen
from waa_rl.episode import Episode, Task, Turn
from waa_rl.errors import UserError
from waa_rl.files import check_format, read_text

FORMAT = "demo.yaml"
NAMES = "demo.yaml", "demo.yml"
_VERSION = 1


def recording(path: Path) -> Recording:
    return Recording(FORMAT, _read, path)


def _read(path: Path) -> Read:
    """Nothing scored it, so it is taken on trust, and marked as counting in no rate."""
    try:
        demo = yaml.safe_load(read_text(path))
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        where = f"{path}, line {mark.line + 1}" if mark else str(path)
        raise UserError(
            f"{where}: not valid YAML. Put text that holds a colon or a backslash in single quotes."
        ) from error
    match demo:
        case {"instruction": str(instruction), "steps": [_, *_] as listed} if instruction.strip():
            check_format(demo.get("format", _VERSION), _VERSION, path)
            turns = tuple(_turn(step, path, number) for step, number in zip(listed, count(1)))
            return Read(Episode(Task(path.parent.name, instruction), turns, 1.0, "done", replayed=True))
        case _:
            raise UserError(f"{path} needs an `instruction` and a list of `steps`. See docs/supervised.md.")


def _turn(step: Any, path: Path, number: int) -> Turn:
    if not (isinstance(step, dict) and step.get("screenshot") and isinstance(step.get("action"), str | dict)):
        raise UserError(f"{path}, step {number}: it needs a `screenshot` and an `action`. See docs/supervised.md.")
    screen, written = StoredScreen(named_in(path.parent, step["screenshot"])), step["action"]
    size = screen.size
    try:
        action = (
            from_record(written) if isinstance(written, dict) else DIALECTS["calls"].parse(written, Frame(size, size))
        )
        if any(x >= size[0] or y >= size[1] for x, y in points_of(action)):
            raise InvalidAction(f"it lies outside the {size[0]}x{size[1]} screenshot")
    except InvalidAction as error:
        raise UserError(
            f"{path}, step {number}: {written!r} is no action: {error}. Write pixels as "
            "{type: click, x: 812, y: 440}, or fractions of the screen as CLICK(x=0.42, y=0.41)."
        ) from error
    return Turn.scripted(screen, action, "demonstration", str(step.get("reasoning") or ""))
