"""A run's directory: who may use it, and its config, metrics and summary."""

import fcntl
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Self

import yaml

from waa_rl.config.parse import as_values
from waa_rl.config.schema import Config
from waa_rl.errors import UserError
from waa_rl.files import check_format, read_json, read_text, write_atomic, write_json
from waa_rl.tracking.checkpoint_files import checkpoints, step_of

FORMAT = 1
JOB = "job.json"

Metrics = dict[str, float | None]


def flat(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, dict) and not prefix:
            yield from flat(value, f"{key}.")
        else:
            yield prefix + key, value


def read_config(run: Path) -> dict[str, Any]:
    stored: dict[str, Any] = yaml.safe_load(read_text(run / "config.yaml"))
    check_format(stored.get("format"), FORMAT, run / "config.yaml")
    return stored


def read_metrics(run: Path) -> list[Metrics]:
    """The rows up to the first that a crash has torn."""
    path, rows = run / "metrics.jsonl", []
    for line in path.read_bytes().splitlines() if path.exists() else ():
        try:
            rows.append(json.loads(line))
        except ValueError:
            break
    return rows


def _changes(run: Path, config: Config) -> list[str]:
    before = dict(flat(read_config(run)))
    return [
        f"  {key}: was {json.dumps(before[key])}, now {json.dumps(value)}"
        for key, value in flat(as_values(config, operational=False))
        if before.get(key, value) != value
    ]


def finished_summary(run: Path, config: Config) -> dict[str, Any] | None:
    """The summary, if `run` holds all that `config` asks for."""
    summary = read_json(run / "summary.json") if (run / "summary.json").exists() else {}
    enough = summary.get("status") == "finished" and (config.mode == "eval" or summary["steps"] == config.trainer.steps)
    return summary if enough and not _changes(run, config) else None


class RunDirectory:
    """Entering it takes its lock, and refuses a config that would not continue the run that it holds."""

    def __init__(self, path: Path, config: Config) -> None:
        self.path = path
        self._config = config
        self._summary: dict[str, Any] = {"steps": 0, "episodes": 0, "eval_before": None, "eval_after": None}

    @property
    def started(self) -> bool:
        return bool(checkpoints(self.path))

    @property
    def status(self) -> str | None:
        return self._summary.get("status")

    def __enter__(self) -> Self:
        self.path.mkdir(parents=True, exist_ok=True)
        # Locking the folder's file, and not a process id in it, frees it however its holder dies.
        self._lock = os.open(self.path / ".lock", os.O_RDWR | os.O_CREAT, 0o644)
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if self.started and self._config.launch.name == "local":  # elsewhere, the job itself checks
                self._check_compatible()
        except BaseException as error:
            os.close(self._lock)
            if isinstance(error, BlockingIOError):
                raise UserError(
                    f"{self.path} is in use by a run that is still alive. Stop it, or choose another hydra.run.dir."
                ) from None
            raise
        return self

    def __exit__(self, *_: object) -> None:
        if [entry.name for entry in self.path.iterdir()] == [".lock"]:
            (self.path / ".lock").unlink()
        os.close(self._lock)

    def _check_compatible(self) -> None:
        if changes := _changes(self.path, self._config):
            raise UserError(
                f"{self.path} holds a run with other settings:\n" + "\n".join(changes) + "\nRestore them to "
                f"resume. To build on it, use another hydra.run.dir and policy.lora_checkpoint={self.path}"
            )
        steps, reached = self._config.trainer.steps, step_of(checkpoints(self.path)[-1])
        if steps < reached:
            raise UserError(f"trainer.steps={steps}, but {self.path} is at step {reached}. Set it to that or more.")
        if (self.path / "summary.json").exists():
            self._summary = read_json(self.path / "summary.json")

    def write_config(self) -> None:
        values = {"format": FORMAT, **as_values(self._config)}
        write_atomic(self.path / "config.yaml", yaml.safe_dump(values, sort_keys=False, allow_unicode=True))

    def write_summary(self, **fields: object) -> None:
        self._summary.pop("error", None)
        self._summary |= fields
        write_json(self.path / "summary.json", {"format": FORMAT, "mode": self._config.mode} | self._summary)

    def metrics(self) -> list[Metrics]:
        return read_metrics(self.path)

    def rewind_metrics(self, step: int) -> list[Metrics]:
        """Drop the rows after `step`, whose steps will be run again, and return the rest."""
        rows = [row for row in self.metrics() if (row["step"] or 0) <= step]
        write_atomic(self.path / "metrics.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
        return rows

    def append_metrics(self, row: Metrics) -> None:
        with (self.path / "metrics.jsonl").open("a") as file:
            file.write(json.dumps(row) + "\n")
            file.flush()
            os.fsync(file.fileno())
