"""Where supervised turns come from: the env's expert, a run's successful episodes, or a user's folder."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, count
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from waa_rl.actions.dialects import DIALECTS, Frame
from waa_rl.actions.types import Action, InvalidAction, from_record, points_of
from waa_rl.config.schema import Config
from waa_rl.envs import Env
from waa_rl.episode import Observation, Task
from waa_rl.errors import UserError
from waa_rl.files import check_format, read_text
from waa_rl.tracking.episodes import read_records, screen_path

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


def of_expert(key: str, env: Env, task: Task) -> list[Example]:
    try:
        return list(_examples(task.instruction, env.demonstrate(task)))
    except UserError as error:
        raise UserError(
            f"{key}=expert: {error} Set it to a folder of demonstrations, or to a run with successful episodes."
        ) from None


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


class Demonstrations:
    def __init__(self, config: Config, tasks: Sequence[Task], held_out: Sequence[Task]) -> None:
        self._config = config
        self._tasks = tasks
        self.stored: list[Example] = []
        if config.sft.data == "expert":
            of_expert("sft.data", config.env, tasks[0] if tasks else Task("", ""))
        else:
            self.stored = list(chain.from_iterable(of_folder("sft.data", config.sft.data, tasks, held_out)))

    def batch(self, step: int) -> list[Example]:
        """The same turns for the same seed and step. Stored turns each come up once in a round."""
        size, seed = self._config.sft.batch_size, self._config.seed
        if self.stored:
            places = [divmod(index, len(self.stored)) for index in range(step * size, (step + 1) * size)]
            orders = {n: np.random.default_rng([seed, n]).permutation(len(self.stored)) for n, _ in places}
            return [self.stored[orders[n][place]] for n, place in places]
        rng, env = np.random.default_rng([seed, step]), self._config.env
        examples: list[Example] = []
        while len(examples) < size:
            task = env.variant(
                self._tasks[int(rng.integers(len(self._tasks)))], int(rng.integers(2**31)), held_out=False
            )
            examples += of_expert("sft.data", env, task)
        return [examples[index] for index in rng.permutation(len(examples))[:size]]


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
