"""Metrics as the series that the page plots."""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from waa_rl.tracking.report.runs import AXES, StoredRun

_MOST_POINTS = 70
CHARTS = {
    "Success": ("eval/success", "train/success", "select/success"),
    "Clicks inside the named widget": ("grounding/success", "grounding/other_screen"),
    "Reward health": ("train/flat_groups", "train/invalid_actions", "train/stuck"),
    "Entropy": ("train/entropy",),
    "Gradient norm": ("train/grad_norm",),
    "Loss": ("train/loss", "validation/loss"),
    "Action accuracy on held-out demonstrations": ("validation/accuracy",),
    "Faults in a step": ("train/faults",),
    "VM use": ("vm/busy", "vm/controls"),
    "Seconds in a step": ("time/rollout", "time/update"),
}
_COMPARED = ("eval/success", "train/success", "train/flat_groups", "train/entropy")


def _series(name: str, runs: Sequence[StoredRun], metric: str) -> dict[str, Any] | None:
    """The mean and range over `runs`, at the steps that all have. Neighbouring steps are averaged if there are many."""
    by_step = [rows for run in runs if (rows := {row["step"]: row for row in run.having(metric)})]
    steps = sorted(set.intersection(*map(set, by_step))) if by_step else []
    if not steps:
        return None
    size = math.ceil(len(steps) / _MOST_POINTS)
    bins = [steps[start : start + size] for start in range(0, len(steps), size)]

    def of_each(key: str) -> list[list[float]]:
        return [[fmean(rows[step].get(key) or 0 for step in part) for rows in by_step] for part in bins]

    values = of_each(metric)
    series: dict[str, Any] = {
        "name": name,
        "x": {axis: list(map(fmean, of_each(axis))) for axis in AXES},
        "y": list(map(fmean, values)),
    }
    if metric == "eval/success" and len(by_step) == 1:  # one run has its own interval, and several have their range
        for bound in ("low", "high"):  # which an earlier release did not keep for step 0
            ends = {
                step: row[metric] if row.get(f"eval/{bound}") is None else row[f"eval/{bound}"]
                for step, row in by_step[0].items()
            }
            series[bound] = [fmean(ends[step] for step in part) for part in bins]
    return series | ({"low": list(map(min, values)), "high": list(map(max, values))} if len(by_step) > 1 else {})


def of_run(run: StoredRun) -> list[dict[str, Any]]:
    supervised = run.summary.get("mode") == "sft"
    charts = [
        {"title": title, "series": [series for metric in metrics if (series := _series(metric, [run], metric))]}
        for title, metrics in CHARTS.items()
        if (title != "Loss" or supervised) and (title != "Faults in a step" or run.summary.get("faults"))
    ]
    return [chart for chart in charts if chart["series"] and len(run.rows) > 1]


def of_sweep(variants: dict[str, list[StoredRun]]) -> list[dict[str, Any]]:
    charts = []
    for metric in _COMPARED:
        found = (_series(label, runs, metric) for label, runs in variants.items())
        series = [one | {"colour": number} for number, one in enumerate(found) if one]
        charts += [{"title": metric, "series": series}] if series else []
    return charts
