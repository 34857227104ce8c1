"""Times `python main.py` from an empty cache for several seeds, and draws the learning curves.

python benchmarks/learning.py --seeds 0 1 2 3 4 --plot docs/learning_curve.png
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
from common import MAIN, lines
from matplotlib.figure import Figure


def _cpu_seconds() -> float:
    """Of the child processes that have ended. Unlike wall time, it holds on a shared machine."""
    times = os.times()
    return times.children_user + times.children_system


def run(folder: Path, cache: Path, *overrides: str) -> dict[str, Any]:
    """The run's summary, with the CPU seconds and the peak resident memory of all its processes together."""
    command = [*MAIN, f"hydra.run.dir={folder}", "wandb.mode=offline", *overrides]
    started, peak = _cpu_seconds(), 0
    with psutil.Popen(command, env=os.environ | {"WAA_RL_CACHE": str(cache)}, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, sum(p.memory_info().rss for p in (process, *process.children(recursive=True))))
            time.sleep(0.25)
    if process.returncode:
        sys.exit(f"{' '.join(command)} failed")
    summary: dict[str, Any] = json.loads((folder / "summary.json").read_text())
    return summary | {"seconds": _cpu_seconds() - started, "gb": peak / 1e9}


def curve(folder: Path, before: float) -> list[tuple[int, float]]:
    points, episodes = [(0, before)], 0
    for row in lines(folder / "metrics.jsonl"):
        episodes += row["train/episodes"]
        if "eval/success" in row:
            points.append((episodes, row["eval/success"]))
    return points


def plot(curves: dict[int, list[tuple[int, float]]], blanked: float, path: Path) -> None:
    figure = Figure(figsize=(7, 3.6), dpi=110, layout="constrained")
    axes = figure.subplots()
    for seed, points in curves.items():
        axes.plot(*zip(*points, strict=True), marker="o", markersize=3, label=f"seed {seed}")
    axes.axhline(blanked, color="grey", linestyle="--", label="trained, screenshot blanked (best seed)")
    axes.set(xlabel="RL episodes", ylabel="held-out success", ylim=(0, 1.02), xlim=(0, None))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    axes.legend(loc="center right", frameon=False, ncols=2)
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2, 3, 4])
    parser.add_argument("--plot", type=Path)
    parser.add_argument("overrides", nargs="*")
    arguments = parser.parse_args()
    curves, blanked = {}, []
    print("| Seed | Before | After | Gain | Blanked | CPU seconds | Peak GB |\n|---|---|---|---|---|---|---|")
    for seed in arguments.seeds:
        with tempfile.TemporaryDirectory() as scratch:
            folder, cache = Path(scratch, "run"), Path(scratch, "cache")
            result = run(folder, cache, f"seed={seed}", *arguments.overrides)
            blind = "mode=eval", f"policy.lora_checkpoint={folder}", "policy.blank_screen=true"
            blanked.append(run(Path(scratch, "blank"), cache, *blind)["eval_after"])
            before, after = result["eval_before"], result["eval_after"]
            curves[seed] = curve(folder, before)
        rates = " | ".join(f"{value:.2f}" for value in (before, after, after - before, blanked[-1]))
        print(f"| {seed} | {rates} | {result['seconds']:.0f} | {result['gb']:.2f} |", flush=True)
    if arguments.plot:
        plot(curves, max(blanked), arguments.plot)


if __name__ == "__main__":
    main()
