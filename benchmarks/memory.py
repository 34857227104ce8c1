"""Resident memory and disk use along a run.

python benchmarks/memory.py long      ten times the default run
python benchmarks/memory.py large     1920x1080 screenshots over HTTP, with the defaults of env=waa
python benchmarks/memory.py taught    mode=sft on 500 and on 5,000 collected episodes
"""

import argparse
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
from common import MAIN, finished, serving

_PARTS = 5


def _bytes_under(folder: Path) -> int:
    total = 0
    for path in folder.rglob("*"):
        with suppress(OSError):  # the run deletes old files as it goes
            total += path.stat().st_size
    return total


def watch(folder: Path, steps: int, *overrides: str) -> None:
    """Prints, for each fifth of the run, the peak memory of all its processes and its directory's size."""
    settings = f"trainer.steps={steps}", "trainer.stop_after_flat=0", "hardware.threads=1", "wandb.mode=offline"
    metrics, part, peak = folder / "metrics.jsonl", 1, 0
    print("| Up to step | Peak GB | Disk MB |\n|---|---|---|")
    with psutil.Popen([*MAIN, *settings, *overrides, f"hydra.run.dir={folder}"], stdout=subprocess.DEVNULL) as process:
        while part <= _PARTS:
            if process.poll():
                sys.exit("The run failed.")
            with suppress(psutil.Error):
                peak = max(peak, sum(p.memory_info().rss for p in (process, *process.children(recursive=True))))
            if metrics.exists() and metrics.read_bytes().count(b"\n") >= steps * part // _PARTS:
                print(f"| {steps * part // _PARTS} | {peak / 1e9:.2f} | {_bytes_under(folder) / 1e6:.0f} |", flush=True)
                part, peak = part + 1, 0
            time.sleep(0.5)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("case", choices=("long", "large", "taught"))
    parser.add_argument("overrides", nargs="*")
    arguments = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        if arguments.case == "long":
            watch(folder / "run", 2800, *arguments.overrides)
        elif arguments.case == "taught":
            for episodes in (500, 5000):
                data = folder / "collected"
                finished(data, "mode=collect", "policy=expert", f"collect.episodes={episodes}")
                print(f"{episodes} episodes")
                taught = "mode=sft", f"sft.data={data}", "trainer.eval_episodes=0", *arguments.overrides
                watch(folder / str(episodes), 200, *taught)
        else:
            where = stack.enter_context(serving(folder / "serve", "env.width=1920", "env.height=1080", vms=4))
            small = "env.max_steps=6", "env.settle_seconds=0", "record.max_mb=2", "trainer.eval_episodes=0"
            watch(folder / "run", 60, "env=waa", where, *small, *arguments.overrides)


if __name__ == "__main__":
    main()
