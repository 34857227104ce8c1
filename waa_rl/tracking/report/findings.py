"""What a run's numbers say, in plain words."""

from collections.abc import Iterator
from statistics import fmean
from typing import Any

from waa_rl.errors import named
from waa_rl.tracking.report.runs import StoredRun
from waa_rl.tracking.scores import validation_line

Finding = tuple[bool, str]
"""Whether it is good news, and its text."""


def findings(run: StoredRun) -> list[Finding]:
    return [*_outcome(run), *((False, text) for text in (*_signal(run), *_machinery(run)))]


def _mean(run: StoredRun, metric: str) -> float | None:
    return fmean(values) if (values := run.values(metric)) else None


def _outcome(run: StoredRun) -> Iterator[Finding]:
    if run.error:
        yield False, f"The run failed: {run.error}"
    if collection := run.collection:
        yield from _collection(collection)
    if validation := run.validation:
        yield validation["accuracy"] > (validation["before"] or {}).get("accuracy", 0), validation_line(validation)
    scores, best = run.values("eval/success"), run.summary.get("best")
    if best and best["step"] != run.summary["steps"]:
        yield False, f"Step {best['step']} did best on the selection episodes. It is kept as {best['checkpoint']}."
    if len(scores) > 1 and (gap := run.gap_in_records(run.scores.get("step", 0)) if run.scores else None):
        yield False, f"Success went from {scores[0]:.2f} to {scores[-1]:.2f}, but {gap}"
    if seen := run.scores.get("trained_on"):
        yield False, f"The model was trained on {named(seen)}, so its success here is not held-out success."
    elif run.verdict and run.verdict.verdict == "worse":
        yield False, "Held-out success fell. Lower trainer.lr, or set algo.kl_coef."
    elif not scores and len(run.rows) > 1:
        yield False, "Nothing was evaluated, so only success on trained tasks is known. Set env.eval_task_ids."


def _collection(collection: dict[str, Any]) -> Iterator[Finding]:
    tasks = collection["tasks"]
    unsolved = [task for task, counts in tasks.items() if not counts["successes"]]
    yield len(unsolved) < len(tasks), f"{len(tasks) - len(unsolved)} of {len(tasks)} tasks have a success to teach."
    if unsolved:
        yield False, f"There is none yet for {named(unsolved)}. Raise collect.episodes, or try another teacher."
    if held_out := collection["held_out"]:
        yield False, f"Held-out tasks were collected: {named(held_out)}. They are taught only with sft.held_out=true."


def _signal(run: StoredRun) -> Iterator[str]:
    flat, success = _mean(run, "train/flat_groups") or 0, _mean(run, "train/success") or 0
    if flat > 0.7:
        fix = (
            "The tasks are mostly solved: choose harder ones."
            if success > 0.8
            else "The policy rarely succeeds: start from demonstrations with mode=sft, or choose easier tasks."
            if success < 0.2
            else "Tasks are either always or never solved: raise policy.temperature, or use curriculum.focus."
        )
        yield f"{flat:.0%} of groups were flat: their episodes all earned the same, which teaches nothing. {fix}"
    if (invalid := _mean(run, "train/invalid_actions") or 0) > 0.2:
        yield f"{invalid:.0%} of turns held no valid action. Check policy.dialect against the replies below."
    if (cut := _mean(run, "train/truncated") or 0) > 0.2:
        yield f"{cut:.0%} of replies were cut off. Raise policy.max_new_tokens."
    if part := len(entropy := run.values("train/entropy")) // 10:
        early, late = fmean(entropy[:part]), fmean(entropy[-part:])
        if late < 0.2 * early and fmean(run.values("train/success")[-part:]) < 0.6:
            yield f"Entropy fell from {early:.2f} to {late:.2f} with success still low: exploration has ended."
    if (gap := _mean(run, "train/logprob_gap") or 0) > 0.2:
        yield f"Sampling and training differ by {gap:.2f} nats a token, so the gradient is biased. Run mode=validate."
    if (capped := _mean(run, "train/importance_capped") or 0) > 0.05:
        yield f"{capped:.0%} of tokens hit the importance cap. Lower trainer.max_staleness or trainer.lr."


def _machinery(run: StoredRun) -> Iterator[str]:
    faults = run.summary.get("faults") or {}
    if (count := sum(faults.values())) > 0.05 * (attempts := count + run.summary.get("episodes", 0)):
        cause = max(faults, key=faults.__getitem__)
        yield f"{count / attempts:.0%} of attempts ended in a fault, most often '{cause}'. None counted as a reward."
    if (stuck := _mean(run, "train/stuck") or 0) > 0.3:
        yield f"{stuck:.0%} of episodes were ended as stuck: the agent repeats actions that change nothing."
    if len(busy := run.values("vm/busy")[1:]) > 2 and fmean(busy) < 0.7:
        ahead = run.config.get("trainer", {}).get("max_staleness")
        why = (
            "waited for the model or another job, or rested" if ahead else "waited at each step's end, or for the model"
        )
        yield f"The VMs worked only {fmean(busy):.0%} of the time; otherwise they {why}."
