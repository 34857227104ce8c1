"""What both backends keep of the groups that they play: the episodes, and an evaluation's scores."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from waa_rl.config.schema import Config
from waa_rl.episode import Group
from waa_rl.files import write_json
from waa_rl.tracking.episodes import EpisodeStore
from waa_rl.tracking.run_directory import FORMAT, Metrics
from waa_rl.tracking.scores import tally


class Recorder:
    def __init__(self, config: Config, run: Path, last_step: int) -> None:
        self._config, self._run = config, run
        self._store = EpisodeStore(run / "episodes", config.record.max_mb * 2**20, last_step)

    def training(self, step: int, groups: Sequence[Group], advantages: Sequence[Any]) -> None:
        limit = self._config.record.groups_per_step
        kept = [n for n, group in enumerate(groups) if limit is None or n < limit or group.faults]
        self._store.record(step, "train", [groups[n] for n in kept], [advantages[n] for n in kept])

    def evaluation(self, step: int, groups: Sequence[Group], *, held_out: bool = True) -> Metrics:
        """Also writes `eval.json`."""
        config, scores = self._config, tally(groups)
        limit = None if config.mode == "eval" else config.record.groups_per_step
        self._store.record(step, "eval", groups if limit is None else groups[: limit * config.algo.group_size])
        write_json(self._run / "eval.json", {"format": FORMAT, "step": step, "held_out": held_out} | scores)
        return {f"eval/{name}": scores[name] for name in ("success", "low", "high", "episodes", "faults")}
