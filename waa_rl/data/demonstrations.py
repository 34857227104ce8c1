"""Reading demonstrations as episodes: a run's successes, or the files in a user's folder."""

import logging
from collections.abc import Iterator
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any

import yaml
from PIL import Image

from waa_rl.actions.dialects import DIALECTS, Frame
from waa_rl.actions.types import InvalidAction, Size, from_record, points_of
from waa_rl.config.schema import EXPERT
from waa_rl.envs import TaskSet
from waa_rl.episode import Episode, Observation, Task, Turn
from waa_rl.errors import UserError
from waa_rl.files import check_format, read_text
from waa_rl.tracking.episodes import read_records, screen_path

log = logging.getLogger(__name__)

DEMO_FORMAT = 1
_DEMO_FILE = "demo.yaml"


class StoredScreen(Observation):
    """A screenshot that stays on the disk, and is read whenever it is needed."""

    def __init__(self, path: Path) -> None:
        self._path, self.pointer, self.volatile = path, None, ()

    @cached_property
    def _facts(self) -> tuple[Size, str]:
        try:
            opened = Observation(self.png)
        except OSError as error:
            cause = error.strerror or "it is damaged"
            raise UserError(f"{self._path} cannot be read as an image ({cause}).") from error
        return opened.size, opened.digest

    @property
    def size(self) -> Size:  # type: ignore[override]
        return self._facts[0]

    @property
    def digest(self) -> str:  # type: ignore[override]
        return self._facts[1]

    @property
    def image(self) -> Image.Image:
        with Image.open(self._path) as image:
            return image.convert("RGB")

    @property
    def png(self) -> bytes:
        return self._path.read_bytes()


def read_demonstrations(key: str, setting: str, tasks: TaskSet) -> list[Episode]:
    """Those in the run directory or the folder that the setting `key` names."""
    folder = Path(setting).expanduser()
    episodes = folder if (folder / "screens").is_dir() else folder / "episodes"
    if episodes.is_dir():
        found = list(_from_records(episodes, {task.id for task in tasks.held_out} - {task.id for task in tasks.train}))
        lack = "recorded no successful training episode. Make demonstrations."
    else:
        found = [_from_demo(path) for path in sorted(folder.rglob(_DEMO_FILE))]
        lack = f"holds no {_DEMO_FILE} and no episodes/. See docs/supervised.md."
    if not (found := [episode for episode in found if any(turn.action for turn in episode.turns)]):
        raise UserError(f"{key}={folder} {lack}")
    return found


def by_instruction(setting: str | None, tasks: TaskSet) -> dict[str, list[Episode]]:
    """Those in the folder that `curriculum.demonstrations` names, if it does."""
    found: dict[str, list[Episode]] = {}
    if setting is None or setting == EXPERT:
        return found
    for episode in read_demonstrations("curriculum.demonstrations", setting, tasks):
        found.setdefault(episode.task.instruction.strip(), []).append(episode)
    covered = sum(task.instruction.strip() in found for task in tasks.train)
    if not covered:
        raise UserError(
            f"curriculum.demonstrations={setting}: no demonstration has the instruction of a training task. "
            "Copy it word for word from mode=tasks."
        )
    log.info("%d of %d training tasks have a demonstration.", covered, len(tasks.train))
    return found


def _from_records(folder: Path, held_out: set[str]) -> Iterator[Episode]:
    """Evaluation episodes and held-out tasks are left out, or later evaluations would mean nothing."""
    for record in read_records(folder):
        earned = record["split"] == "train" and record.get("reward", 0) >= 1 and not record["replayed"]
        if earned and record["task"]["id"] not in held_out:
            turns = tuple(
                Turn.scripted(
                    StoredScreen(screen_path(folder, turn["screen"])),
                    turn["action"] and from_record(turn["action"]),
                    turn["actor"],
                    turn["reasoning"],
                )
                for turn in record["turns"]
            )
            yield Episode(Task(**record["task"]), turns, record["reward"], record["ending"], record["desktop"])


def _from_demo(path: Path) -> Episode:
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
            check_format(demo.get("format", DEMO_FORMAT), DEMO_FORMAT, path)
            turns = tuple(_demo_turn(step, path, number) for step, number in zip(listed, count(1)))
            return Episode(Task(path.parent.name, instruction), turns, 1.0, "done", replayed=True)
        case _:
            raise UserError(f"{path} needs an `instruction` and a list of `steps`. See docs/supervised.md.")


def _demo_turn(step: Any, path: Path, number: int) -> Turn:
    if not (isinstance(step, dict) and step.get("screenshot") and isinstance(step.get("action"), str | dict)):
        raise UserError(f"{path}, step {number}: it needs a `screenshot` and an `action`. See docs/supervised.md.")
    screen, written = StoredScreen(path.parent / str(step["screenshot"]).replace("\\", "/")), step["action"]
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
