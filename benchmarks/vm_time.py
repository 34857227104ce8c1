"""How busy the VMs are, and how many episodes they play, with and without running ahead of the trainer.

python benchmarks/vm_time.py

`mode=serve` plays VMs of four speeds. Figures run from the first set-up to the last score, ramp and drain included.
"""

import argparse
import subprocess
import tempfile
import time
from itertools import pairwise
from pathlib import Path

from common import MAIN, lines, serving
from torch import Tensor

from waa_rl.backends.standalone import TokenBatch, Trainer

LATENCIES = [0.6, 0.9, 1.2, 1.8]  # a fifth of a real VM's seconds for an action, so that the benchmark ends
EIGHTS = "trainer.tasks_per_step=1", "algo.group_size=8", "curriculum.retry=false"
SLOW = "backend.trainer_cls=vm_time.SlowTrainer", "hardware.micro_batch_tokens=100"


class SlowTrainer(Trainer):
    """Holds the model for 0.25 s in each backward pass of two or three turns, as a large model would."""

    def loss(self, batch: TokenBatch) -> Tensor:
        time.sleep(0.25)
        return super().loss(batch)


def measure(folder: Path, vms: int, steps: int, *overrides: str) -> dict[str, float]:
    with serving(folder / "serve", f"serve.latency={LATENCIES}", vms=vms) as where:
        quick = "env.max_steps=6", "env.settle_seconds=0", "env.leak_check_every=0", "trainer.stop_after_flat=0"
        sizes = f"trainer.steps={steps}", "trainer.eval_episodes=0", "hardware.threads=1", "wandb.mode=disabled"
        command = [
            *MAIN,
            "env=waa",
            *EIGHTS,
            where,
            *quick,
            *sizes,
            "trainer.lr=5e-3",
            *overrides,
            f"hydra.run.dir={folder / 'run'}",
        ]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, cwd=Path(__file__).parent)
    rows, events = lines(folder / "run/metrics.jsonl"), lines(folder / "serve/serve.jsonl")
    # A set-up is logged once its latency has passed.
    span = events[-1]["time"] - events[0]["time"] + LATENCIES[events[0]["vm"] % len(LATENCIES)]
    hours = [later - earlier for earlier, later in pairwise([0, *(row["vm/hours"] for row in rows)])]
    return {
        "busy": sum(row["vm/busy"] * held * 3600 for row, held in zip(rows, hours, strict=True)) / (vms * span),
        "turns_a_minute": 60 * sum(row["train/turns"] for row in rows) / span,
        "staleness": sum(row["train/staleness"] for row in rows) / len(rows),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--steps", type=int, default=12, help="for each four VMs")
    steps = parser.parse_args().steps
    print("| VMs | Updates | Mode | Busy | Turns a minute | Mean staleness |\n|---|---|---|---|---|---|")
    for vms, model in ((4, ()), (4, SLOW), (16, ())):
        for mode, setting in (("synchronous", ["trainer.max_staleness=0"]), ("ahead", [])):
            count = steps * vms // 4 if mode == "ahead" else steps // 2  # with a barrier, every step is alike
            with tempfile.TemporaryDirectory() as scratch:
                found = measure(Path(scratch), vms, count, *model, *setting)
            figures = "{busy:.1%} | {turns_a_minute:.0f} | {staleness:.1f}".format(**found)
            print(f"| {vms} | {'slowed' if model else 'quick'} | {mode} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
