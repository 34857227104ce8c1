"""The engine's entry: `launch.sh` runs it with the run directory, and then any further overrides."""

import fcntl
import os
import signal
import sys
import threading
import time
import traceback
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from waa_rl.backends.verl import needs, overrides, rules
from waa_rl.backends.verl.engine.job import Job, Stopped, enter
from waa_rl.backends.verl.layout import LAUNCHER
from waa_rl.config.parse import import_class
from waa_rl.errors import UserError
from waa_rl.files import read_json, read_text
from waa_rl.tracking import checkpoint_files
from waa_rl.tracking.run_directory import RunDirectory


def compose(job: Job, more: list[str]) -> Any:
    import hydra
    from hydra.errors import HydraException

    root = Path(os.environ["VAGEN_ROOT"])
    if problem := needs.checkout(root):
        raise UserError(problem)
    rules.check_overrides(job.config, overrides.values(job.config, job.layout, ""), more)
    lines = [line for line in read_text(job.layout.overrides).split("\n") if line]
    try:
        with hydra.initialize_config_dir(str(root.resolve() / "vagen" / "configs"), version_base=None):
            return hydra.compose("vagen_multiturn", lines + more)
    except HydraException as error:
        raise UserError(f"backend.overrides: {' '.join(str(error).splitlines())}") from error


def _choose_adapter(job: Job, model: Any) -> None:
    """The run's newest checkpoint, or else the user's adapter."""
    from waa_rl.backends.verl.engine.adapters import Base

    policy = job.config.policy
    source = checkpoint_files.resume_point(job.layout.run)
    base = Base(model.path, policy)
    base.check()
    if source := source or (checkpoint_files.find_adapter(policy.lora_checkpoint) if policy.lora_checkpoint else None):
        lora = base.normalise(source, job.layout.adapter)
        model.lora_adapter_path = str(job.layout.adapter)
        model.lora_rank, model.lora_alpha = lora["r"], lora["lora_alpha"]


def _stop_when_asked(job: Job) -> None:
    """The first signal, or the launcher's death, lets the trainer save. A second signal does not wait."""

    def ask(*_: object) -> None:
        if job.layout.stop.exists():
            raise KeyboardInterrupt
        job.layout.stop.touch()

    def watch(launcher: int) -> None:
        while os.getppid() == launcher:
            time.sleep(0.5)
        job.layout.stop.touch()

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, ask)
    if LAUNCHER in os.environ:
        threading.Thread(target=watch, args=[int(os.environ[LAUNCHER])], daemon=True).start()


def _train(job: Job, more: list[str]) -> None:
    config = compose(job, more)
    _choose_adapter(job, config.actor_rollout_ref.model)

    import ray
    from vagen.main_ppo import run_ppo

    from waa_rl.backends.verl.engine import cluster, runner
    from waa_rl.backends.verl.engine.agent_loop import AgentLoop

    runner.trainer_class(job.config)
    if path := job.config.backend.daemon_cls:
        import_class("backend.daemon_cls", path, AgentLoop)
    try:
        cluster.connect(job, config)
        _stop_when_asked(job)  # after Ray has set its own handlers
        run_ppo(config, cluster.on_this_host(runner.TaskRunner, num_cpus=1))
    except ray.exceptions.RayTaskError as wrapped:
        cause: BaseException = wrapped
        while isinstance(cause, ray.exceptions.RayTaskError):
            cause = cause.cause
        raise cause from wrapped
    finally:
        time.sleep(0.5)  # Ray forwards its actors' last lines with a delay
        ray.shutdown()


def _record(job: Job, **outcome: str) -> None:
    path = job.layout.run / "summary.json"
    so_far = {key: value for key, value in (read_json(path) if path.exists() else {}).items() if key != "error"}
    RunDirectory(job.layout.run, job.config).write_summary(**so_far | outcome)


def _run(job: Job, more: list[str]) -> int:
    job.layout.stop.unlink(missing_ok=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    _record(job, status="running")
    try:
        _train(job, more)
    except (Stopped, KeyboardInterrupt):
        _record(job, status="interrupted")
        return 130
    except Exception as error:
        if not isinstance(error, UserError):
            traceback.print_exc()
        cause = str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
        _record(job, status="failed", error=cause)
        raise UserError(cause) from None
    _record(job, status="finished")
    return 0


def main(run: str, *more: str) -> int:
    job = enter(run)
    with ExitStack() as stack:
        if LAUNCHER not in os.environ:
            directory = stack.enter_context(RunDirectory(job.layout.run, job.config))
            directory.write_config()
        try:  # an engine outlives a killed launcher until it has saved
            fcntl.flock(stack.enter_context((job.layout.folder / ".lock").open("a")), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UserError(f"The last engine in {run} is still stopping. Start again when it has.") from None
        return _run(job, list(more))


if __name__ == "__main__":
    try:
        sys.exit(main(*sys.argv[1:]))
    except UserError as refusal:
        sys.exit(f"error: {refusal}")
