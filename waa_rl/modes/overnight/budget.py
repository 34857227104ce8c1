"""Sharing the hours among the stages. What one stage leaves unused goes to the later ones."""

from collections.abc import Sequence
from pathlib import Path

from waa_rl.tracking.episodes import read_records
from waa_rl.tracking.night import EVALUATIONS

WEIGHTS = {"collect": 2, "teach": 6, "probe": 2, "rl": 7}
EVALUATING = 1 / 3
"""The most of the hours that the evaluations are planned to take together."""
_EXPORTING = 0.02
_MARGIN = 1.25  # on an evaluation, as a model that has learnt may take more turns


def episode_seconds(run: Path, desktops: int) -> float:
    """The wall time that one more episode costs, going by those that `run` has recorded."""
    seconds = [record["seconds"] for record in read_records(run / "episodes") if "seconds" in record]
    return sum(seconds) / len(seconds) / min(desktops, len(seconds)) if seconds else 0.0


def affordable_episodes(hours: float, seconds_each: float, tasks: int, least: int, most: int) -> int:
    """For one evaluation. It gives every task equally many variants, if it reaches all tasks."""
    if (room := EVALUATING * 3600 * hours / len(EVALUATIONS)) >= most * seconds_each:
        return most
    count = int(room / seconds_each)
    return max(least, count - count % tasks if count > tasks else count)


def share(hours: float, spent: float, evaluation: float, coming: Sequence[str]) -> float:
    """The seconds of the first of the `coming` stages. `spent` and `evaluation` are in seconds too."""
    reserved = _MARGIN * evaluation * sum(name in EVALUATIONS for name in coming) + _EXPORTING * 3600 * hours
    free = max(0.0, 3600 * hours - spent - reserved)
    return free * WEIGHTS[coming[0]] / sum(WEIGHTS.get(name, 0) for name in coming)
