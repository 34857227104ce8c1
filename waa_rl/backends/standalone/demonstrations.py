"""Where supervised turns come from: the env's expert, a run's successful episodes, or a user's folder."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import yaml

from waa_rl.actions.dialects import DIALECTS, Frame
from waa_rl.actions.types import Action, InvalidAction, from_record, points_of
from waa_rl.envs.expert import demonstrate
from waa_rl.envs.pool import Pool
from waa_rl.episode import Fault, Observation, Task
from waa_rl.errors import UserError
from waa_rl.files import check_format, read_text
from waa_rl.tracking.episodes import read_records, screen_path

log = logging.getLogger(__name__)

DEMO_FORMAT = 1
_DEMO_FILE = "demo.yaml"


@dataclass(frozen=True)
class Example:
    """One turn to imitate. A screenshot on disk stays there until it is needed."""

    instruction: str
    past: tuple[Action | None, ...]
    screenshot: Observation | Path
    action: Action

    def observation(self) -> Observation:
        return self.screenshot if isinstance(self.screenshot, Observation) else _open(self.screenshot)


def _open(path: Path) -> Observation:
    try:
        return Observation(path.read_bytes())
    except OSError as error:
        raise UserError(f"{path} cannot be read as an image ({error.strerror or 'it is damaged'}).") from error


def _examples(instruction: str, steps: Sequence[tuple[Observation | Path, Action | None]]) -> Iterator[Example]:
    actions = tuple(action for _, action in steps)
    for number, (screenshot, action) in enumerate(steps):
        if action is not None:
            yield Example(instruction, actions[:number], screenshot, action)


async def of_expert(pool: Pool, task: Task) -> list[Example]:
    """Empty unless the expert earns the whole reward."""
    try:
        async with pool.lease(task) as slot:
            shown = await demonstrate(slot.desktop, task)
    except Fault as fault:
        log.warning("Fault on %s in a demonstration of %s (%s)", fault.desktop, task.id, fault)
        return []
    return list(_examples(shown.instruction, shown.steps)) if shown.reward >= 1 else []


def of_folder(key: str, setting: str, tasks: Sequence[Task], held_out: Sequence[Task]) -> list[list[Example]]:
    """The turns of each episode in a run directory, or of each demonstration in a folder."""
    folder = Path(setting).expanduser()
    episodes = folder if (folder / "screens").is_dir() else folder / "episodes"
    if episodes.is_dir():
        found = list(_from_episodes(episodes, {task.id for task in held_out} - {task.id for task in tasks}))
        lack = "recorded no successful training episode. Make demonstrations."
    else:
        found = [list(_from_demo(path)) for path in sorted(folder.rglob(_DEMO_FILE))]
        lack = f"holds no {_DEMO_FILE} and no episodes/. See docs/supervised.md."
    if not any(found):
        raise UserError(f"{key}={folder} {lack}")
    return list(filter(None, found))


def _from_episodes(folder: Path, held_out: set[str]) -> Iterator[list[Example]]:
    """Evaluation episodes and held-out tasks are left out, or later evaluations would mean nothing."""
    for record in read_records(folder):
        earned = record["split"] == "train" and record.get("reward", 0) >= 1 and not record["replayed"]
        if earned and record["task"]["id"] not in held_out:
            steps = [
                (screen_path(folder, t["screen"]), t["action"] and from_record(t["action"])) for t in record["turns"]
            ]
            yield list(_examples(record["task"]["instruction"], steps))


def _from_demo(path: Path) -> Iterator[Example]:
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
            steps = [_demo_step(step, path, number) for step, number in zip(listed, count(1))]
            yield from _examples(instruction, steps)
        case _:
            raise UserError(f"{path} needs an `instruction` and a list of `steps`. See docs/supervised.md.")


def _demo_step(step: Any, path: Path, number: int) -> tuple[Path, Action]:
    if not (isinstance(step, dict) and step.get("screenshot") and isinstance(step.get("action"), str | dict)):
        raise UserError(f"{path}, step {number}: it needs a `screenshot` and an `action`. See docs/supervised.md.")
    screenshot, written = path.parent / str(step["screenshot"]).replace("\\", "/"), step["action"]
    size = _open(screenshot).size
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
    return screenshot, action
