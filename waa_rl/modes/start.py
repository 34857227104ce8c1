"""The first thing that a run says."""

import logging

from waa_rl.backends.verl.prepare import write_plan
from waa_rl.config import plan
from waa_rl.data.demonstrations import Dataset
from waa_rl.envs import TaskSet
from waa_rl.files import write_atomic
from waa_rl.tracking.console import say
from waa_rl.tracking.run import Run

log = logging.getLogger(__name__)


def announce(run: Run, tasks: TaskSet | None, taught: Dataset | None = None) -> None:
    config = run.config
    cautions = run.use_tasks(tasks, taught.held_out if taught else ()) + plan.cautions(config, tasks) if tasks else []
    text = plan.describe(config, tasks, run.path)
    write_atomic(run.path / "plan.txt", f"{text}\n\n{plan.task_list(tasks) if tasks else ''}")
    if not (config.dry_run and run.resumable):
        run.write_config()
    say(text)
    if config.backend.name == "verl" and config.mode == "train":
        write_plan(config, run.path)
    for caution in cautions:
        log.warning("%s", caution)
