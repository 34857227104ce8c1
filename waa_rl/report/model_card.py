"""The README of an exported model: where it comes from, how it is prompted, and what is known of it."""

import textwrap
from collections import Counter
from itertools import takewhile
from pathlib import Path
from typing import Any

import yaml

from waa_rl.config.schema import PolicyConfig
from waa_rl.evaluation.verdict import Verdict
from waa_rl.models.families import family_of_dialect
from waa_rl.models.survival import Survival
from waa_rl.report import tables
from waa_rl.report.runs import StoredRun
from waa_rl.runs.checkpoint_files import EXPORTED_ADAPTER
from waa_rl.runs.evaluations import read_scores, verdict_at
from waa_rl.runs.night import Night
from waa_rl.runs.run_directory import in_night, read_summary

_USE = """\
import waa_rl

agent = waa_rl.load_agent("PATH OF THIS FOLDER")
step = agent.act("screenshot.png", "Open the settings")
print(step.actions)"""
_TRANSFORMERS = "`AutoModelForImageTextToText` and `AutoProcessor` of transformers also load this folder."
_HEAD = "The model names what it clicks, and `{}` finds that on the screen. Only waa_rl runs both."


def _block(text: str) -> str:
    """Indent text as a code block, so that the name of a task cannot become markup."""
    return textwrap.indent("\n".join(text.splitlines()), "    ")


def _measured(run: Path, step: int) -> tuple[dict[str, Any], Verdict | None]:
    """Return the scores and the verdict of these weights. A night keeps them in a stage of their own."""
    night = Night.read(run.parent)
    evaluated = night.evaluation_after(len(night.trainings))
    if night.trained == run and evaluated and step == read_summary(run).get("steps"):
        return night.scores()[evaluated], night.verdict()
    return read_scores(run, step), verdict_at(run, step)


def _evidence(run: Path | None, step: int | None) -> list[str]:
    evaluation, verdict = ({}, None) if run is None or step is None else _measured(run, step)
    if run is None or not evaluation.get("episodes"):
        return ["No evaluation of these weights was found. `waa-rl mode=eval` makes one."]
    env = StoredRun.read(run).config["env"]
    where = f"{env['_target_'].rpartition('.')[2]}, with up to {env['max_steps']} turns an episode"
    parts = [f"The weights were evaluated before they were merged, on {where}.", _block(tables.evaluation(evaluation))]
    if verdict:
        changes = (
            f"{task}: {row['before']:.2f} before, {row['after']:.2f} after" for task, row in verdict.tasks.items()
        )
        lines = [verdict.headline(), *verdict.remarks(), *changes]
        parts += ["This compares them with the model that the run began from.", _block("\n".join(lines))]
    return parts


def _training(run: Path, step: int | None) -> dict[str, Any]:
    """Describe the training. For a night, give its own seed and the steps of each stage up to `run`."""
    if not in_night(run):
        stored = StoredRun.read(run).config
        return {"mode": stored["mode"], "steps": step, "seed": stored["seed"]}
    steps: Counter[str] = Counter()
    earlier = takewhile(lambda training: training != run, Night.read(run.parent).trainings)
    for training in (*earlier, run):
        label = "steps of RL" if training.name.endswith("-rl") else "steps of teaching"
        steps[label] += (step if training == run else read_summary(training).get("steps")) or 0
    return {"mode": "overnight", **steps, "seed": StoredRun.read(run.parent).config["seed"]}


def _adapter(policy: PolicyConfig, dtype: str, survival: Survival | None) -> list[str]:
    parts = ["## The adapter"]
    if survival:
        parts.append(
            f"The weights are in {dtype}, and hold {survival.share:.1%} of the adapter's change to the base model. "
            "That is the slope of the stored change on the exact one, over all linear layers. Rounding has added "
            f"noise of {survival.noise:.2f} times the change's size. Both were measured on the weights, not on replies."
        )
    quantised = " It was trained with `policy.load_in_4bit=true`." if policy.load_in_4bit else ""
    parts.append(
        f"`{EXPORTED_ADAPTER}/` holds the adapter itself, for `waa_rl.load_agent` or peft. Put it on the base model, "
        f"and never on these weights, which have it already.{quantised}"
    )
    return parts


def model_card(
    policy: PolicyConfig,
    manifest: dict[str, Any],
    run: Path | None,
    dtype: str,
    survival: Survival | None,
    *,
    has_adapter: bool,
) -> str:
    """`survival` is None if this export has merged nothing."""
    step, trained = manifest["state"]["step"], sorted(manifest["split"]["trained"])
    stored = StoredRun.read(run).config if run else {}
    base = stored.get("policy", {}).get("model", policy.model)
    on_hub = base.count("/") == 1 and not Path(base).expanduser().exists()
    head = {"library_name": "transformers", "pipeline_tag": "image-text-to-text", "tags": ["waa_rl", "computer-use"]}
    facts = {"base model": base if on_hub else Path(base).name}
    if run:
        facts |= _training(run, step)
    facts["trained on"] = trained or "not recorded"
    family = family_of_dialect(policy.dialect)
    finder = family.head_file or next(iter(family.programs), None)
    parts = [
        f"---\n{yaml.safe_dump(head | ({'base_model': base} if on_hub else {}), sort_keys=False)}---",
        "# A desktop agent, exported by waa_rl",
        "It looks at a screenshot and writes the next mouse or keyboard action. The licence of its base model applies.",
        _block(yaml.safe_dump(facts, sort_keys=False, allow_unicode=True, default_flow_style=None)),
        "## Evidence",
        *_evidence(run, step),
        "Nothing is known of other tasks. It can click and type anywhere, so give it a desktop that it may spoil.",
        *(_adapter(policy, dtype, survival) if has_adapter else ()),
        "## Use",
        _block(_USE),
        _HEAD.format(finder) if finder else _TRANSFORMERS,
        "The model scores as above only with the prompt that it was trained on, which waa_rl builds from these "
        "settings in `waa_rl.json`.",
        _block(yaml.safe_dump(manifest["prompt"], sort_keys=False, allow_unicode=True)),
    ]
    return "\n\n".join(part.rstrip() for part in parts) + "\n"
