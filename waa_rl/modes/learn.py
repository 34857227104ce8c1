"""`mode=train`, `mode=sft` and `mode=eval`: everything that can fail cheaply, then the backend."""

from waa_rl.backends.verl import needs
from waa_rl.backends.verl.launch import launch as launch_engine
from waa_rl.backends.verl.prepare import places_of
from waa_rl.config.schema import Config
from waa_rl.envs import TaskSet
from waa_rl.envs.pool import Pool
from waa_rl.envs.selection import narrowed
from waa_rl.errors import UserError
from waa_rl.imports import lasting_objects
from waa_rl.modes.demonstrations import read_taught
from waa_rl.modes.evaluate import evaluate, evaluate_grounding
from waa_rl.modes.report import reported
from waa_rl.modes.start import announce
from waa_rl.tracking.outcome import say_outcome
from waa_rl.tracking.run import Run


async def learn(run: Run, known: TaskSet | None = None) -> float | None:
    """`known` lets a run that contacts no scorer leave out the demonstrations of that scorer's held-out tasks."""
    config = run.config
    tasks = config.env.local_tasks()
    with reported(config, run.path), run.recording_outcome():
        if config.uses_verl:
            _check_engine(run, tasks)
        async with Pool(config.env) as pool:
            if _needs_desktops(config):
                await pool.check()
                tasks = await config.env.tasks()
            tasks = narrowed(tasks, config.trainer.only_tasks) if tasks else TaskSet([], [])
            if config.mode == "train" and not tasks.train:
                raise UserError("env.eval_task_ids holds out every task, so none is left to train on. Name fewer.")
            dataset, examples = read_taught(run, known or tasks) or (None, None)
            announce(run, tasks, dataset)
            run.write_summary(status="running")

            if config.mode == "eval":
                await (evaluate_grounding if config.grounding.evaluate else evaluate)(run, pool, tasks)
            elif not config.uses_verl:
                with lasting_objects():
                    from waa_rl.backends.standalone.launch import launch

                await launch(run, pool, tasks, examples)
        if config.uses_verl:
            await launch_engine(run)  # which leases the desktops itself
        return say_outcome(run)


def _needs_desktops(config: Config) -> bool:
    collects = config.uses_grounding and not config.grounding.screens
    if config.mode != "sft":
        return collects or not config.grounding.evaluate
    return collects or config.trainer.eval_episodes > 0 or (config.sft.turns > 0 and not config.taught_files)


def _check_engine(run: Run, tasks: TaskSet | None) -> None:
    places = places_of(run.config, run.path)
    if problems := needs.missing(run.config, places.vagen_root, places.python):
        announce(run, tasks)
        raise UserError("The plan is written, but backend=verl cannot start here yet.\n  " + "\n  ".join(problems))
