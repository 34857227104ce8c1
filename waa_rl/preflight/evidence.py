"""What a run's evaluation could show, as far as the plan can tell."""

from dataclasses import replace

from waa_rl.envs import TaskSet
from waa_rl.episode import Task
from waa_rl.evaluation.verdict import FEWEST_CHANGES, by_task, detectable_gain, sample_in_words
from waa_rl.rollout.schedule import evaluation_plan
from waa_rl.runs.run import Run

_HOPELESS_GAIN = 0.9
_INSTEAD = (
    "It is good for a trial only. For a result, hold out more with env.eval_task_ids and trainer.eval_episodes, or, "
    "on Windows, run experiments=overnight_windows (docs/reference/overnight.md)."
)


def evaluation_cautions(run: Run) -> list[str]:
    episodes, judged = run.schedule.eval_episodes, _judged(run)
    if run.workload.evaluates == "before and after" and episodes and not judged:
        return ["No task is held out, so nothing will be evaluated. Name some in env.eval_task_ids."]
    if 0 < episodes < len(judged):
        what = (
            f"trainer.eval_episodes={episodes}"
            if run.schedule.eval_episodes == run.config.trainer.eval_episodes
            else "At the planned speed, each evaluation"
        )
        return [f"{what} reaches only {episodes} of {len(judged)} tasks."]
    return []


def no_gain_can_show(run: Run, tasks: TaskSet | None) -> list[str]:
    """A warning, if training is about to be spent on a run that is too small for any verdict."""
    reason = _why_hopeless(run, tasks)
    return [f"This run will show nothing, as {reason}. {_INSTEAD}"] if reason else []


def _judged(run: Run) -> list[Task]:
    if run.workload.evaluates == "only":
        return run.tasks.held_out or run.tasks.train
    return run.tasks.held_out if run.workload.evaluates else []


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
    played = evaluation_plan(replace(run.config, trainer=run.schedule), run.tasks).values()
    owners = {task.identity: task.id for task in sorted(played, key=lambda task: task.id, reverse=True)}
    return len(played), len(owners), len(set(owners.values()))


def _pairs(run: Run) -> int:
    _, variants, whole = _distinct(run)
    return whole if by_task(whole, bool(run.familiar)) else variants


def evidence(run: Run) -> str:
    """What the run's evaluation could show. Empty if it has none."""
    if not (_judged(run) and run.config.trainer.eval_episodes):
        return ""
    episodes, variants, whole = _distinct(run)
    sample = f"{episodes} episode(s) on {sample_in_words(variants, whole)}"
    gain = detectable_gain(_pairs(run))
    if gain is None:
        return f"{sample}, which can show no gain: a verdict takes {FEWEST_CHANGES} held-out tasks or variants"
    if gain > _HOPELESS_GAIN:
        return f"{sample}, which can show a gain only if nearly every one turns from failure to success"
    return f"{sample}, which can detect a gain in success of about {gain:.2f} or more"
