"""Reading a run directory, whether its run has finished, failed or is still going."""

from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any

from waa_rl.files import check_format, read_json
from waa_rl.tracking.run_directory import COLLECTION, FORMAT, JOB, Metrics, read_config, read_metrics

AXES = {"step": "steps", "episodes": "episodes", "vm/hours": "VM-hours"}


def _optional(path: Path) -> dict[str, Any]:
    if not path.exists():
        return {}
    content: dict[str, Any] = read_json(path)
    check_format(content.get("format"), FORMAT, path)
    return content


def is_run(folder: Path) -> bool:
    return (folder / "summary.json").is_file() or (folder / JOB).is_file()


@dataclass(frozen=True)
class StoredRun:
    path: Path
    config: dict[str, Any]
    summary: dict[str, Any]
    job: dict[str, Any]
    scores: dict[str, Any]
    """Of the latest evaluation."""
    rows: list[Metrics]
    """With the running count of `episodes`, after a row for step 0."""

    @classmethod
    def read(cls, path: Path) -> "StoredRun":
        summary, rows = _optional(path / "summary.json"), read_metrics(path)
        first = summary.get("eval_after" if summary.get("mode") == "eval" else "eval_before")
        hours: Metrics = {"vm/hours": 0.0} if rows and "vm/hours" in rows[0] else {}
        untaught = _optional(path / "validation.json").get("before") or {}
        judged = {f"validation/{name}": untaught[name] for name in ("loss", "accuracy") if name in untaught}
        rows = [{"step": 0, "eval/success": first, **hours, **judged}, *rows]
        counts = accumulate(row.get("train/episodes") or 0 for row in rows)
        rows = [row | {"episodes": count} for row, count in zip(rows, counts, strict=True)]
        config = read_config(path) if (path / "config.yaml").exists() else {}
        return cls(path, config, summary, _optional(path / JOB), _optional(path / "eval.json"), rows)

    @property
    def collection(self) -> dict[str, Any]:
        return _optional(self.path / COLLECTION)

    @property
    def validation(self) -> dict[str, Any]:
        return _optional(self.path / "validation.json")

    @property
    def status(self) -> str:
        return "failed" if self.job.get("error") else str(self.summary.get("status", "not started"))

    @property
    def error(self) -> str | None:
        return self.job.get("error") or self.summary.get("error")

    def having(self, metric: str) -> list[dict[str, Any]]:
        return [row for row in self.rows if row.get(metric) is not None]

    def values(self, metric: str) -> list[float]:
        return [row[metric] for row in self.having(metric)]

    def axes(self) -> list[str]:
        return [axis for axis in AXES if axis == "step" or self.rows[-1].get(axis)]
