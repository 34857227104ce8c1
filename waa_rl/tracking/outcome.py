"""The last lines of a run, from its directory."""

from waa_rl.errors import UserError
from waa_rl.files import read_json
from waa_rl.tracking import scores
from waa_rl.tracking.console import say
from waa_rl.tracking.run import Run


def say_outcome(run: Run) -> float | None:
    """Returns the last success rate that was measured."""
    summary, path = run.summary, run.path / "eval.json"
    before: float | None = summary["eval_before"]
    after: float | None = summary["eval_after"]
    if summary.get("grounding") is not None:
        say(scores.grounding_table(read_json(answers := run.path / "grounding.json")))
        say(
            f"Clicks inside the named widget on held-out screens: {summary['grounding']:.2f}. Details: {answers}",
            "bold",
        )
    if run.config.mode == "sft" and (validation := run.path / "validation.json").exists():
        say(scores.validation_line(read_json(validation)), "bold")
    if run.config.grounding.evaluate:
        return float(summary["grounding"])
    if after is not None or run.config.mode == "eval":
        say(scores.table(evaluation := read_json(path)))
        which = "Held-out success" if evaluation["held_out"] else "Success on env.task_ids (none is held out)"
        if seen := evaluation.get("trained_on"):
            which = f"Success, with {len(seen)} of the tasks trained on"
    if run.config.mode == "eval":
        if after is None:
            raise UserError(f"No episode could be scored. The faults are in {run.path / 'episodes'}.")
        say(f"{which}: {after:.2f}. Details: {path}", "bold")
        return after
    if run.config.mode == "train":
        won = sum(task["successes"] for task in summary["trained_tasks"].values())
        faults = ", ".join(f"{count} {cause}" for cause, count in sorted(summary["faults"].items())) or "none"
        say(
            f"Training tasks: {won} of {summary['episodes']} episodes succeeded in {summary['steps']} steps. "
            f"Faults: {faults}."
        )
    if after is not None and before is not None:
        say(f"{which}: {before:.2f} before, {after:.2f} after.", "bold")
    say(f"{'Model' if run.config.sft.full else 'Adapter'}: {run.path / summary['checkpoint']}")
    say(f"Run directory: {run.path}")
    return after
