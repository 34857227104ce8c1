"""The one place where composed values become the effective config.

A value that Hydra has composed is never replaced, but by that of a stored run which goes on. Only `auto` is worked out.
"""

from collections.abc import Mapping
from functools import reduce
from pathlib import Path
from typing import Any

from waa_rl.config.parse import auto_keys, flat, holds_auto, parse_config, with_values
from waa_rl.config.schema import Config, PolicyConfig
from waa_rl.models.source import ModelSource
from waa_rl.models.trained import with_newest_weights
from waa_rl.preflight import auto_cache, auto_policy, auto_run
from waa_rl.preflight.fit import shorter_prompt
from waa_rl.preflight.mode import Choice, Job, Mode
from waa_rl.runs.run_directory import read_config
from waa_rl.runs.stored_settings import with_stored
from waa_rl.runs.subject import began_with


def resolve(
    values: Mapping[str, Any], mode: Mode, folder: Path, given: list[str] | None = None, *, has_finished: bool = False
) -> Job:
    """`given` names the keys that the user set, and None stands for all. It matters only if `folder` holds a run.

    `has_finished` says that this very job of a sweep has run to its end there.
    """
    composed = dict(flat(values))
    if given is not None:
        given = [key for key in given if not _is_wholly_auto(composed.get(key))]
    values = _with_stored_run(dict(values), mode, folder, given, has_finished)
    config = parse_config(values)
    auto = auto_keys(values)
    for name in ("system_prompt", "wording"):
        if getattr(config.policy, name) is not None:  # Its file has given it.
            auto.discard(f"policy.{name}")
    workload = mode.workload(config)

    choices: dict[str, Choice] = {}
    if workload.plays or mode.reads_model:
        choices = _policy_choices(config, auto)
        config = _chosen(config, choices)
    choices |= auto_run.choose(config, auto) | auto_run.learning_rate(workload, auto) | auto_cache.least(config, auto)
    config = _chosen(config, choices)
    if workload.plays and not ModelSource(config.policy).trained_prompt:
        choices |= shorter_prompt(config, auto, workload.trains)
        config = _chosen(config, choices)
    if workload.plays:
        choices |= auto_cache.grown(config, auto, workload.trains)
        config = _chosen(config, choices)
    for key in sorted(auto - choices.keys()):
        choices[key] = Choice(reduce(getattr, key.split("."), config), "the default")
    if workload.evaluates and not mode.resumes(folder):
        begun = _as_begun(config, folder, auto)
        config, choices = _chosen(config, begun), choices | {key: begun[key] for key in begun.keys() & auto}
    return Job(mode, config, folder, mode.workload(config), choices, given)


def resolve_policy(policy: PolicyConfig, auto: set[str], config: Config) -> PolicyConfig:
    """For a second policy in the run of `config`, such as a night's teacher."""
    if "policy.min_screenshots" in auto:  # It is not stored, so it follows the run's rule to be the same on a resume.
        policy = with_values(policy, {"min_screenshots": config.policy.min_screenshots})
    choices = _policy_choices(with_values(config, {"policy": policy}), auto)
    return with_values(policy, {key.removeprefix("policy."): choice.value for key, choice in choices.items()})


def _is_wholly_auto(value: object) -> bool:
    return all(map(_is_wholly_auto, value.values())) and bool(value) if isinstance(value, dict) else holds_auto(value)


def _with_stored_run(
    values: dict[str, Any], mode: Mode, folder: Path, given: list[str] | None, has_finished: bool
) -> dict[str, Any]:
    is_local = values["launch"]["name"] == "local"  # A remote job meets its stored run over there.
    resumes = is_local and mode.resumes(folder)
    stored = read_config(folder) if resumes or (is_local and has_finished) else None
    if mode.uses("policy.model") and not mode.reads_model:
        values["policy"] = with_newest_weights(values["policy"], stored["policy"] if stored and resumes else None)
    if stored is None:
        return values
    if given is None:
        given = [key for key, value in flat(values) if not _is_wholly_auto(value) and value != "???"]
    if not resumes and "policy.model" in given and stored["policy"]["model"] != values["policy"]["model"]:
        return values  # The run that `policy.model` names has moved on since this job finished.
    merged = with_stored(folder, values, given)
    if resumes and holds_auto(values["env"].get("vms")) and auto_run.are_started(merged["env"].get("vms")):
        merged["env"]["vms"] = values["env"]["vms"]  # VMs may have been added or removed since.
    return merged


def _policy_choices(config: Config, auto: set[str]) -> dict[str, Choice]:
    own = {key.removeprefix("policy.") for key in auto if key.startswith("policy.")}
    loads_here = not config.dry_run and config.launch.name == "local"
    choices = auto_policy.choose(config.policy, own, fetch=not config.dry_run, loads_here=loads_here)
    return {f"policy.{key}": choice for key, choice in choices.items()}


def _chosen(config: Config, choices: Mapping[str, Choice]) -> Config:
    return with_values(config, {key: choice.value for key, choice in choices.items()})


def _as_begun(config: Config, folder: Path, auto: set[str]) -> dict[str, Choice]:
    """An evaluation that began under other defaults keeps them, or its episodes would be played for nothing."""
    keys = auto & {"policy.min_screenshots"}
    if config.trainer.eval_order == "spread":
        keys.add("trainer.eval_order")
    stored = began_with(folder, config, ModelSource(config.policy).weight_marks, keys)
    return {key: Choice(value, "the evaluation in this directory began with it") for key, value in stored.items()}
