"""One job of a sweep: skipped if it has finished, taking turns for this machine, and saving before a requeue."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from waa_rl.config import memory
from waa_rl.config.schema import Config
from waa_rl.envs.pool.lease import Lease
from waa_rl.errors import UserError
from waa_rl.files import read_json, write_json
from waa_rl.runs.migrate import FORMAT
from waa_rl.signals import stop_before_requeue
from waa_rl.tracking import subject
from waa_rl.tracking.console import say
from waa_rl.tracking.run_directory import JOB, read_summary
from waa_rl.tracking.stored_settings import finished_summary

_VISIBLE = "WAA_RL_VISIBLE_DEVICES"


def remember_visible_gpus() -> None:
    """In the sweep's own process. submitit_local overwrites CUDA_VISIBLE_DEVICES for its jobs, counting from 0."""
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        os.environ[_VISIBLE] = visible


def _own_gpus(config: Config) -> list[str]:
    hardware = config.hardware
    if (visible := os.environ.get(_VISIBLE)) is None:
        return [str(number) for number in range(hardware.gpus)]
    gpus = [name.strip() for name in visible.split(",") if name.strip() not in ("", "-1")][: hardware.gpus]
    if len(gpus) < (needed := memory.ranks(config) if config.backend.name == "verl" else 1):
        raise UserError(
            f"CUDA_VISIBLE_DEVICES={visible} leaves {len(gpus)} GPU(s), and a job of hardware={hardware.name} needs "
            f"{needed}. Name more, or unset it."
        )
    return gpus


def note_job(folder: Path, overrides: list[str], error: str | None = None) -> None:
    """For the sweep's report, which also lists the jobs that never got as far as a run."""
    write_json(folder / JOB, {"format": FORMAT, "overrides": overrides, "error": error})


def finished_job(folder: Path, overrides: list[str]) -> bool:
    """Whether this very job has run to its end in `folder`."""
    same = (folder / JOB).exists() and read_json(folder / JOB).get("overrides") == overrides
    return same and read_summary(folder).get("status") == "finished"


def run_job(config: Config, folder: Path, sweep: Path, run: Callable[[Config, Path], float | None]) -> float | None:
    summary = None if config.dry_run else finished_summary(folder, config)
    if summary and (config.mode != "eval" or subject.is_current(folder, config)):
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
    on_gpu = hardware.gpus and config.policy.local
    if on_gpu:
        gpus = _own_gpus(config)
        seats = [gpus] if config.backend.name == "verl" else [[gpu] for gpu in gpus]
    else:
        seats = [[str(number)] for number in range(max(1, len(os.sched_getaffinity(0)) // (hardware.threads or 1)))]
        config = replace(config, hardware=replace(hardware, threads=hardware.threads or 1))
    leases = [(seat, Lease([f"{'gpu' if on_gpu else 'core'}:{name}" for name in seat])) for seat in seats]
    try:
        while not (taken := next((seat for seat, lease in leases if lease.try_acquire()), None)):
            time.sleep(0.5)
        for _, lease in leases:
            lease.stop_waiting()
        if on_gpu:
            os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(taken)
        yield config
    finally:
        for _, lease in leases:
            lease.stop_waiting()
            lease.release()
