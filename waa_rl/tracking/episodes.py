"""Recorded episodes: one JSON line each, with every screenshot stored once, within a size limit."""

import json
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from itertools import repeat
from pathlib import Path
from typing import Any

from PIL import Image

from waa_rl.actions.layouts import reasoning_of
from waa_rl.actions.types import to_record
from waa_rl.episode import POLICY, Episode, Group, Observation, Task
from waa_rl.errors import UserError
from waa_rl.files import check_format, write_atomic

FORMAT = 1
THUMBNAIL = 960, 960


def record_files(folder: Path) -> list[Path]:
    """Oldest first: the names begin with the step."""
    return sorted(folder.glob("[0-9]*.jsonl"))


def records_of(path: Path) -> Iterator[dict[str, Any]]:
    for number, line in enumerate(path.read_bytes().splitlines(), 1):
        yield parse_record(line, path, number)


def parse_record(line: bytes, path: Path, number: int) -> dict[str, Any]:
    try:
        record: dict[str, Any] = json.loads(line)
    except ValueError as error:
        raise UserError(f"{path}, line {number}: not valid JSON. Remove that line or the file.") from error
    check_format(record.get("format"), FORMAT, path)
    for turn in record.get("turns", ()):  # earlier releases told a demonstration only by its desktop
        turn.setdefault("actor", "demonstration" if record["desktop"] == "demonstration" else POLICY)
        if "reasoning" not in turn:
            turn["reasoning"] = reasoning_of(turn.get("text", ""))
    return record


def read_records(folder: Path) -> Iterator[dict[str, Any]]:
    """Every recorded episode and fault in a run's `episodes/`."""
    for path in record_files(folder):
        yield from records_of(path)


def screen_path(folder: Path, digest: str) -> Path:
    return folder / "screens" / f"{digest}.png"


def thumbnail(folder: Path, digest: str) -> tuple[Image.Image, tuple[int, int]] | None:
    """A screenshot small enough to pass around, and its real size. None if it has been deleted or damaged."""
    try:
        with Image.open(screen_path(folder, digest)) as stored:
            image = stored.convert("RGB")
    except OSError:
        return None
    size = image.size
    image.thumbnail(THUMBNAIL)
    return image, size


def _screens(record: dict[str, Any]) -> set[str]:
    return {part["screen"] for part in record.get("turns", [record]) if part.get("screen")}


class EpisodeStore:
    def __init__(self, folder: Path, max_bytes: float, last_step: float) -> None:
        """Drops what was recorded after `last_step`, since those steps will be run again."""
        self._folder = folder
        self._max_bytes = max_bytes
        self._uses: Counter[str] = Counter()
        self._screens_of: dict[Path, set[str]] = {}
        (folder / "screens").mkdir(parents=True, exist_ok=True)
        for path in record_files(folder):
            if int(path.name.partition("_")[0]) > last_step:
                path.unlink()
            else:
                self._screens_of[path] = {digest for record in records_of(path) for digest in _screens(record)}
                self._uses.update(self._screens_of[path])
        for path in list((folder / "screens").iterdir()):
            if path.stem not in self._uses:
                path.unlink()
        self._bytes = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())

    def record(
        self, step: int, split: str, groups: Sequence[Group], advantages: Sequence[Any] = ()
    ) -> list[dict[str, Any]]:
        """Returns what it wrote. `advantages` holds, for each group, one number for each of its turns."""
        path = self._folder / f"{step:06}_{split}.jsonl"
        if path in self._screens_of:
            self._remove(path)
        records = []
        for number, group in enumerate(groups):
            head = {"format": FORMAT, "step": step, "split": split, "group": number, "task": _task(group.task)}
            values = map(float, advantages[number]) if advantages else repeat(None)
            records += [head | self._episode(episode, values) for episode in group.episodes]
            for fault in group.faults:
                details = {"fault": fault.cause, "message": fault.message, "desktop": fault.desktop}
                records.append(head | details | {"screen": fault.frame and self._store(fault.frame)})
        if not records:
            return []
        write_atomic(path, "".join(json.dumps(record) + "\n" for record in records))
        self._screens_of[path] = {digest for record in records for digest in _screens(record)}
        self._uses.update(self._screens_of[path])
        self._bytes += path.stat().st_size
        while self._bytes > self._max_bytes and len(self._screens_of) > 1:
            self._remove(next(iter(self._screens_of)))
        return records

    def _episode(self, episode: Episode, advantages: Iterator[float | None]) -> dict[str, Any]:
        turns = [
            {
                "screen": self._store(turn.observation),
                "prompt": turn.prompt.transcript(),
                **asdict(turn.reply),
                "action": turn.action and to_record(turn.action),
                "problem": turn.problem,
                "actor": turn.actor,
                "reasoning": turn.reasoning,
                "advantage": next(advantages),
            }
            for turn in episode.turns
        ]
        return {
            "task": _task(episode.task),
            "reward": episode.reward,
            "ending": episode.ending,
            "replayed": episode.replayed,
            "desktop": episode.desktop,
            "seconds": round(episode.seconds, 3),
            "turns": turns,
        }

    def _store(self, observation: Observation) -> str:
        path = screen_path(self._folder, observation.digest)
        if not path.exists():
            write_atomic(
                path, observation.png, durable=self._max_bytes == math.inf
            )  # a collection's are its whole point
            self._bytes += len(observation.png)
        return observation.digest

    def _remove(self, path: Path) -> None:
        screens = self._screens_of.pop(path)
        self._uses -= Counter(screens)
        for unused in [path, *(screen_path(self._folder, d) for d in screens if d not in self._uses)]:
            if unused.exists():
                self._bytes -= unused.stat().st_size
                unused.unlink()


def _task(task: Task) -> dict[str, Any]:
    return {"id": task.id, "instruction": task.instruction, "domain": task.domain, "seed": task.seed}
