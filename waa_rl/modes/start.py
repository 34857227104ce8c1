"""The first thing that a run says."""

import logging

from waa_rl.backends.verl.prepare import write_plan
from waa_rl.config import plan
from waa_rl.config.schema import Config
from waa_rl.envs import TaskSet
from waa_rl.files import write_atomic
from waa_rl.tracking.console import say
from waa_rl.tracking.run_directory import RunDirectory

log = logging.getLogger(__name__)


def announce(config: Config, tasks: TaskSet | None, directory: RunDirectory) -> None:
    text = plan.describe(config, tasks, directory.path)
    write_atomic(directory.path / "plan.txt", f"{text}\n\n{plan.task_list(tasks) if tasks else ''}")
    if not (config.dry_run and directory.started):
        directory.write_config()
    say(text)
    if config.backend.name == "verl" and config.mode == "train":
        write_plan(config, directory.path)
    for caution in plan.cautions(config, tasks) if tasks else ():
        log.warning("%s", caution)
