"""A stored run keeps the settings that it has, whatever the defaults have become."""

import json
import logging
from collections.abc import Collection, Mapping
from copy import deepcopy
from dataclasses import MISSING, fields
from pathlib import Path
from typing import Any

from waa_rl.config.parse import as_values
from waa_rl.config.schema import Config
from waa_rl.errors import UserError
from waa_rl.files import read_json
from waa_rl.tracking.checkpoint_files import checkpoints, step_of
from waa_rl.tracking.run_directory import COLLECTION, NIGHT, flat, read_config, read_summary
from waa_rl.tracking.secrets import without_secrets

log = logging.getLogger(__name__)

_OF_THE_COMMAND = ("dry_run", "launch")
_OPTION = {"env": "_target_", "algo": "_target_", "policy": "model", "hardware": "name", "backend": "name"}
"""The key that tells one option of a group from another."""


def resumes(run: Path, values: Mapping[str, Any]) -> bool:
    """Whether these settings go on with a run that lies in `run`."""
    if values["mode"] == "overnight":
        return (run / NIGHT).exists()
    if values["mode"] == "collect":
        return (run / COLLECTION).exists()
    return bool(checkpoints(run)) and values["mode"] in ("train", "sft")


def as_given(values: Mapping[str, Any], given: Collection[str]) -> dict[str, Any]:
    """What the user set, which a change of the defaults leaves as it is."""
    keys = {f"{key}.{_OPTION[key]}" if key in _OPTION else key for key in given}
    return {key: value for key, value in flat(values) if key in keys and key.partition(".")[0] not in _OF_THE_COMMAND}


def with_stored(run: Path, values: Mapping[str, Any], given: Collection[str]) -> dict[str, Any]:
    """The run's own settings, but for the keys and groups in `given`, which the user set and `values` has.

    A key that the run lacks stays out, and so takes its dataclass's default: the behaviour from before that key.
    """
    stored = {key: value for key, value in read_config(run).items() if key != "format"}
    merged: dict[str, Any] = {key: {} for key, value in values.items() if isinstance(value, dict)}
    merged |= deepcopy(stored)
    addressed = ["env.vms"] if {"env.server_url", "env.evaluate_url"} & set(given) else []  # which would hide them
    for key in (*given, *addressed, *_OF_THE_COMMAND):
        group, _, name = key.partition(".")
        if group not in values:
            continue
        option = _OPTION.get(group)
        other_option = option and name in ("", option) and values[group].get(option) != stored[group].get(option)
        if other_option or not (name or option):
            merged[group] = deepcopy(values[group])
        elif name in values[group]:
            merged[group][name] = values[group][name]
    if "trainer.steps" in given and "sft.epochs" not in given:  # which would hide it
        merged["sft"]["epochs"] = None
    composed = dict(flat(values))
    kept = {key: value for key, value in flat(merged) if composed.get(key, value) not in (value, "???")}
    if kept:
        shown = (f"{key}={json.dumps(value)}" for key, value in without_secrets(kept).items())
        log.info("The run keeps its own settings where this command gives none: %s", ", ".join(shown))
    return merged


def _changes(run: Path, config: Config) -> list[str]:
    """In the settings that define the experiment."""
    before, changes = dict(flat(read_config(run))), []
    for key, value in flat(as_values(config, operational=False)):
        if key not in before:
            group, _, name = key.rpartition(".")
            settings = getattr(config, group) if group else config
            (field,) = (field for field in fields(settings) if field.name == name)
            default = field.default if field.default_factory is MISSING else field.default_factory()
            before[key] = value if default in (MISSING, getattr(settings, name)) else default
        if before[key] != value:
            changes.append(f"  {key}: was {json.dumps(before[key], default=str)}, now {json.dumps(value)}")
    return changes


def finished_summary(run: Path, config: Config) -> dict[str, Any] | None:
    """The summary, if `run` holds all that `config` asks for."""
    summary = read_summary(run)
    if summary.get("status") != "finished" or _changes(run, config):
        return None
    if config.mode == "overnight":
        return summary
    if config.mode == "collect":
        return summary if summary["episodes"] >= config.collect.episodes else None
    if (run / "eval.json").exists():
        scores = read_json(run / "eval.json")
        if summary["eval_after"] is None or scores.get("unscored"):
            return None
    elif summary["eval_after"] is not None:
        return None
    return summary if config.mode == "eval" or summary["steps"] == config.trainer.steps else None


def check_resumable(run: Path, config: Config) -> None:
    if changes := _changes(run, config):
        key = "policy.model" if (run / NIGHT).exists() else "policy.lora_checkpoint" if checkpoints(run) else "sft.data"
        raise UserError(
            f"{run} holds a run with other settings:\n" + "\n".join(changes) + "\nLeave them out to "
            f"resume. To build on it, use another hydra.run.dir and {key}={run}"
        )
    if not (config.mode == "sft" and config.sft.epochs):  # whose steps are known once the data is read
        check_long_enough(run, config.trainer.steps, f"trainer.steps={config.trainer.steps}")


def check_long_enough(run: Path, steps: int, setting: str) -> None:
    for newest in checkpoints(run)[-1:]:
        if steps < (reached := step_of(newest)):
            raise UserError(f"{setting}, but {run} is at step {reached}. Set it to that or more.")
