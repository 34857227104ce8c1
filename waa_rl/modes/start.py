"""The first thing that a run says."""

import logging

from waa_rl.backends.verl.prepare import write_plan
from waa_rl.config import plan
from waa_rl.data.demonstrations import Dataset
from waa_rl.envs import TaskSet
from waa_rl.files import write_atomic
from waa_rl.rollout.schedule import evaluation_plan
from waa_rl.tracking.console import say
from waa_rl.tracking.run import Run
from waa_rl.tracking.subject import holds_evaluation
from waa_rl.tracking.verdict import FEWEST_CHANGES, by_task, detectable_gain

log = logging.getLogger(__name__)

_HOPELESS_GAIN = 0.9
_INSTEAD = (
    "It is good for a trial only. For a result, hold out more with env.eval_task_ids and trainer.eval_episodes, or, "
    "on Windows, run experiments=overnight_windows (docs/reference/overnight.md)."
)


def announce(run: Run, tasks: TaskSet | None, taught: Dataset | None = None) -> None:
    config = run.config
    cautions = run.use_tasks(tasks, taught.held_out if taught else ()) + plan.cautions(config, tasks) if tasks else []
    text = plan.describe(config, tasks, run.path, evidence(run) if tasks else "")
    write_atomic(run.path / "plan.txt", f"{text}\n\n{plan.task_list(tasks) if tasks else ''}")
    if not (config.dry_run and (run.resumable or holds_evaluation(run.path))):
        run.write_config()
    say(text)
    if config.backend.name == "verl" and config.mode == "train":
        write_plan(config, run.path)
    if config.mode in ("train", "overnight") and (hopeless := _why_hopeless(run, tasks)):
        cautions.append(f"This run will show nothing, as {hopeless}. {_INSTEAD}")
    for caution in cautions:
        log.warning("%s", caution)


def _why_hopeless(run: Run, tasks: TaskSet | None) -> str:
    if not run.config.trainer.eval_episodes:
        return ""
    if tasks is None:
        return run.config.env.too_few_tasks()
    if not tasks.held_out or detectable_gain(_pairs(run)) is not None:
        return ""
    return f"a verdict takes {FEWEST_CHANGES} held-out tasks or variants, and it plays {_pairs(run)}"


def _distinct(run: Run) -> tuple[int, int, int]:
    """The evaluation's episodes, its distinct variants, and the tasks that those belong to."""
    played = evaluation_plan(run.config, run.tasks).values()
    owners = {task.identity: task.id for task in sorted(played, key=lambda task: task.id, reverse=True)}
    return len(played), len(owners), len(set(owners.values()))


def _pairs(run: Run) -> int:
    _, variants, whole = _distinct(run)
    return whole if by_task(whole, bool(run.familiar)) else variants


def evidence(run: Run) -> str:
    """What the run's evaluation could show. Empty if it has none."""
    config, tasks = run.config, run.tasks
    judged = tasks.held_out or (tasks.train if config.mode == "eval" else [])
    if config.mode not in ("train", "sft", "validate", "eval", "overnight") or config.grounding.evaluate:
        return ""
    if not (judged and config.trainer.eval_episodes):
        return ""
    episodes, variants, whole = _distinct(run)
    sample = f"{episodes} episode(s) on " + f"{variants} variants of " * (variants > whole) + f"{whole} task(s)"
    if (gain := detectable_gain(_pairs(run))) is None:
        return f"{sample}, which can show no gain: a verdict takes {FEWEST_CHANGES} held-out tasks or variants"
    if gain > _HOPELESS_GAIN:
        return f"{sample}, which can show a gain only if nearly every one turns from failure to success"
    return f"{sample}, which can detect a gain in success of about {gain:.2f} or more"
