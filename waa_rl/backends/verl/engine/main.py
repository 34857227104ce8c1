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
from waa_rl.files import read_text
from waa_rl.tracking import checkpoint_files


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
    source = job.run.resume_point
    base = Base(model.path, policy)
    model.path = base.prepare(job.layout.folder / "model", resumed=source is not None)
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


def _run(job: Job, more: list[str]) -> int:
    job.layout.stop.unlink(missing_ok=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    job.run.write_summary(status="running")
    try:
        with job.run.recording_outcome():
            try:
                _train(job, more)
            except Stopped:
                raise KeyboardInterrupt from None
            except UserError:
                raise
            except Exception as error:
                traceback.print_exc()
                raise UserError(f"{type(error).__name__}: {error}") from None
    except KeyboardInterrupt:
        return 130
    return 0


def main(run: str, *more: str) -> int:
    job = enter(run)
    with ExitStack() as stack:
        if LAUNCHER not in os.environ:
            stack.enter_context(job.run).write_config()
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
