"""Sorting a sweep's runs into variants, whose runs differ only in their seed."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from waa_rl.tracking.report.runs import StoredRun
from waa_rl.tracking.run_directory import flat

_NOT_A_VARIANT = ("seed", "wandb.", "launch.", "hydra.")


def variants(runs: Sequence[StoredRun]) -> dict[str, list[StoredRun]]:
    """Named by the overrides that differ, or by the settings that do if these are not a sweep's jobs."""
    if all(run.job for run in runs):
        settings = [dict(text.lstrip("+").partition("=")[::2] for text in run.job["overrides"]) for run in runs]
    else:
        settings = [{key: str(value) for key, value in flat(run.config)} for run in runs]
    keys = dict.fromkeys(key for own in settings for key in own if not key.startswith(_NOT_A_VARIANT))
    differing = [key for key in keys if len({own.get(key) for own in settings}) > 1]
    found = defaultdict(list)
    for run, own in zip(runs, settings, strict=True):
        found[" ".join(f"{key}={own[key]}" for key in differing if key in own) or "all runs"].append(run)
    return dict(found)


def spread(runs: Sequence[StoredRun], key: str) -> str:
    """Over the runs that finished: one that stopped early would pass for one that learnt less."""
    values: list[Any] = [run.summary.get(key) for run in runs if run.status == "finished"]
    if not (values := [value for value in values if value is not None]):
        return "none"
    return f"{fmean(values):.2f}" + (f" ({min(values):.2f} to {max(values):.2f})" if len(values) > 1 else "")
