"""What `mode=collect` has kept. The episodes' own files are the record, so a killed run loses no scored one."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from waa_rl.config.schema import CollectConfig
from waa_rl.episode import Group, Task
from waa_rl.files import read_json, write_json
from waa_rl.tracking.episodes import EpisodeStore, record_files, records_of
from waa_rl.tracking.run_directory import COLLECTION, FORMAT


@dataclass
class Counts:
    episodes: int = 0
    successes: int = 0
    turns: int = 0
    """The valid turns of the successes."""
    faults: int = 0
    least: float = 1.0
    most: float = 0.0
    """Of its rewards."""

    @property
    def varied(self) -> bool:
        return self.least < self.most

    def settled(self, settings: CollectConfig, running: int = 0) -> bool:
        """Whether `collect.until_varied` needs no more of it, if the `running` episodes end as the others have."""
        enough = settings.successes if self.successes and settings.successes else settings.tries
        return self.varied or self.episodes + running >= enough


def counts_in(run: Path) -> dict[str, Counts]:
    return {task: Counts(**counts) for task, counts in read_json(run / COLLECTION)["tasks"].items()}


class Collection:
    def __init__(self, run: Path, tasks: Sequence[Task], held_out: set[str]) -> None:
        """`held_out` holds the ids of the tasks that are held out whole, whether or not they are among `tasks`."""
        self._path, self._held_out, folder = run / COLLECTION, held_out, run / "episodes"
        self._store = EpisodeStore(folder, math.inf, math.inf)
        self.counts = {task.id: Counts() for task in tasks}
        self.faults: Counter[str] = Counter()
        self.last = 0
        """The highest number that an attempt has had."""
        for path in record_files(folder):
            for record in records_of(path):
                if record["split"] == "train":
                    self._count(record)
        self._write_counts()

    @property
    def episodes(self) -> int:
        return sum(counts.episodes for counts in self.counts.values())

    @property
    def solved(self) -> int:
        return sum(counts.successes > 0 for counts in self.counts.values())

    def add(self, number: int, group: Group) -> None:
        if group.episodes and not self.episodes:  # first, or another mode could take the directory over
            write_json(self._path, {"format": FORMAT, "tasks": {}, "held_out": []})
        for record in self._store.record(number, "train", [group]):
            self._count(record)
        self._write_counts()

    def summary(self) -> dict[str, Any]:
        successes = sum(counts.successes for counts in self.counts.values())
        return {"episodes": self.episodes, "successes": successes, "faults": self.faults}

    def _write_counts(self) -> None:
        if not self.episodes:
            return
        held_out = sorted(task for task in self._held_out if self.counts.get(task, Counts()).episodes)
        tasks = {task: asdict(counts) for task, counts in self.counts.items()}
        write_json(self._path, {"format": FORMAT, "tasks": tasks, "held_out": held_out})

    def _count(self, record: dict[str, Any]) -> None:
        counts, self.last = self.counts.setdefault(record["task"]["id"], Counts()), max(self.last, record["step"])
        if "fault" in record:
            counts.faults += 1
            self.faults[record["fault"]] += 1
            return
        counts.episodes += 1
        counts.least, counts.most = min(counts.least, record["reward"]), max(counts.most, record["reward"])
        if record["reward"] >= 1:
            counts.successes += 1
            counts.turns += sum(turn["action"] is not None for turn in record["turns"])
