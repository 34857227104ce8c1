"""`mode=train`, `mode=sft` and `mode=eval`: everything that can fail cheaply, then the backend."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from waa_rl.backends.verl import needs
from waa_rl.backends.verl.launch import launch as launch_engine
from waa_rl.backends.verl.prepare import places_of
from waa_rl.config.schema import EXPERT, Config
from waa_rl.envs import TaskSet
from waa_rl.envs.pool import Pool
from waa_rl.errors import UserError
from waa_rl.imports import heavy_imports
from waa_rl.modes.report import reported
from waa_rl.modes.start import announce
from waa_rl.tracking.run_directory import RunDirectory


async def learn(config: Config, directory: RunDirectory) -> float | None:
    needs_desktops = config.mode != "sft" or config.trainer.eval_episodes > 0 or config.sft.data == EXPERT
    tasks = config.env.local_tasks()
    with reported(config, directory.path), _outcome_recorded(directory):
        if config.backend.name == "verl":
            _check_engine(config, tasks, directory)
        async with Pool(config.env) as pool:
            if needs_desktops:
                await pool.check()
                tasks = await config.env.tasks()
            tasks = tasks or TaskSet([], [])
            if config.mode == "train" and not tasks.train:
                raise UserError("env.eval_task_ids holds out every task, so none is left to train on. Name fewer.")
            announce(config, tasks, directory)
            directory.write_summary(status="running")

            if config.backend.name == "standalone":
                with heavy_imports():
                    from waa_rl.backends.standalone.launch import launch

                return await launch(config, directory, pool, tasks)
        return await launch_engine(directory)  # which leases the desktops itself


def _check_engine(config: Config, tasks: TaskSet | None, directory: RunDirectory) -> None:
    places = places_of(config, directory.path)
    if problems := needs.missing(config, places.vagen_root, places.python):
        announce(config, tasks, directory)
        raise UserError("The plan is written, but backend=verl cannot start here yet.\n  " + "\n  ".join(problems))


@contextmanager
def _outcome_recorded(directory: RunDirectory) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        interrupted = isinstance(error, KeyboardInterrupt | asyncio.CancelledError | SystemExit)
        if directory.status == "finished":  # repeated, and stopped before it touched anything
            raise
        if interrupted:
            directory.write_summary(status="interrupted")
        else:
            directory.write_summary(status="failed", error=str(error) or type(error).__name__)
        raise
    directory.write_summary(status="finished")
