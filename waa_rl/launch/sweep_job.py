"""One job of a sweep: skipped if it has finished, taking turns for this machine, and saving before a requeue."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from waa_rl.config.schema import Config
from waa_rl.envs.lease import Lease
from waa_rl.files import write_json
from waa_rl.signals import stop_before_requeue
from waa_rl.tracking.console import say
from waa_rl.tracking.run_directory import FORMAT, JOB, finished_summary


def note_job(folder: Path, overrides: list[str], error: str | None = None) -> None:
    """For the sweep's report, which also lists the jobs that never got as far as a run."""
    write_json(folder / JOB, {"format": FORMAT, "overrides": overrides, "error": error})


def run_job(config: Config, folder: Path, sweep: Path, run: Callable[[Config, Path], float | None]) -> float | None:
    if not config.dry_run and (summary := finished_summary(folder, config)):
        say(f"{folder} has finished already.")
        result: float | None = summary["eval_after"]
        return result
    config = replace(config, wandb=replace(config.wandb, group=config.wandb.group or sweep.name))
    with ExitStack() as stack:
        if executor := os.environ.get("SUBMITIT_EXECUTOR"):
            stack.enter_context(stop_before_requeue())
        if executor == "local":
            config = stack.enter_context(_seat(config))
        return run(config, folder)


@contextmanager
def _seat(config: Config) -> Iterator[Config]:
    """submitit_local starts every job at once, all on the first GPU. Each waits here for a GPU or a core of its own."""
    hardware = config.hardware
    if hardware.gpus:
        gpus = [str(number) for number in range(hardware.gpus)]
        seats = [gpus] if config.backend.name == "verl" else [[gpu] for gpu in gpus]
    else:
        seats = [[str(number)] for number in range(max(1, len(os.sched_getaffinity(0)) // (hardware.threads or 1)))]
        config = replace(config, hardware=replace(hardware, threads=hardware.threads or 1))
    leases = [(seat, Lease([f"{'gpu' if hardware.gpus else 'core'}:{name}" for name in seat])) for seat in seats]
    try:
        while not (taken := next((seat for seat, lease in leases if lease.try_acquire()), None)):
            time.sleep(0.5)
        for _, lease in leases:
            lease.stop_waiting()
        if hardware.gpus:
            os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(taken)
        yield config
    finally:
        for _, lease in leases:
            lease.stop_waiting()
            lease.release()
