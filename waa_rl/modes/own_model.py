"""A preset's size and coordinates belong to its model. For another `policy.model`, take that model's own."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

from waa_rl.actions.dialects import DIALECTS
from waa_rl.actions.dialects.spaces import Fractions, ShownPixels
from waa_rl.config.plan import LOADS_MODEL
from waa_rl.config.schema import TINY, Config, Dimensions, PolicyConfig
from waa_rl.config.shipped import presets
from waa_rl.errors import UserError
from waa_rl.modes.model_facts import ModelFacts, facts_of, hub_folder, name_contradicts
from waa_rl.modes.own_prompt import stored_prompt
from waa_rl.tracking.checkpoint_files import checkpoints, find_model
from waa_rl.tracking.run_directory import read_config

log = logging.getLogger(__name__)

Preset = dict[str, Any]


def with_own_model(config: Config, run: Path) -> Config:
    """Values that the user has changed stay, and so does the size with which a run in `run` began."""
    policy = config.policy
    if config.mode not in LOADS_MODEL or not policy.local or policy.model == TINY:
        return config
    # The preset in force is known by its size. There is none if the user has given the size.
    chosen = [preset for preset in _presets().values() if _size(preset) == policy.dimensions]
    own = next((name for name, preset in _presets().items() if preset["model"] == policy.model), None)
    if any((preset["model"], preset["dialect"]) == (policy.model, policy.dialect) for preset in chosen):
        return config
    real = [preset for preset in chosen if preset["model"] != TINY]
    facts = _facts(policy.model, own, fetch=not config.dry_run and (bool(real) or not chosen))
    if facts:
        policy = _with_coordinates(policy, facts, real, own)
    if checkpoints(run) and (run / "config.yaml").exists():
        size = Dimensions(**read_config(run)["policy"]["dimensions"]) if chosen else policy.dimensions
        return replace(config, policy=replace(policy, dimensions=size))
    if facts:
        _warn_of_dialect(policy, facts, own)
    if chosen and facts and facts.dimensions:
        policy = replace(policy, dimensions=facts.dimensions)
    elif chosen:
        _assume_size(config, chosen, found=facts is not None)
    return replace(config, policy=policy)


def _presets() -> dict[str, Preset]:
    """Those of local models."""
    found = presets("policy").items()
    return {name: preset for name, preset in found if "dimensions" in preset or preset.get("model") == TINY}


def _size(preset: Preset) -> Dimensions:
    return Dimensions(**preset.get("dimensions", {}))


def _facts(model: str, own: str | None, *, fetch: bool) -> ModelFacts | None:
    if (folder := Path(find_model(model))).is_dir():
        return facts_of(folder)
    if own:
        preset = _presets()[own]
        return ModelFacts(own, _size(preset), preset.get("pixel_multiple"), (preset["dialect"],))
    return facts_of(cached) if (cached := hub_folder(model, fetch=fetch)) else None


def _with_coordinates(policy: PolicyConfig, facts: ModelFacts, chosen: list[Preset], own: str | None) -> PolicyConfig:
    """With another pixel multiple than its own, a model is of another family than the preset's."""
    multiple = facts.pixel_multiple
    if multiple in (None, policy.pixel_multiple):
        return policy
    if policy.lora_checkpoint and stored_prompt(policy).get("pixel_multiple", multiple) != multiple:
        raise UserError(
            f"policy.lora_checkpoint={policy.lora_checkpoint} was trained on a model of another family than "
            f"{policy.model}. Set policy, or policy.model, as in the config.yaml of the run that trained it."
        )
    dialect = next(name for name in facts.dialects if name in DIALECTS)
    # Qwen-VL presets differ only in their coordinates; the others also in how they show a screenshot.
    if not any(preset.get("pixel_multiple") == policy.pixel_multiple for preset in chosen):
        alike = (name for name, preset in _presets().items() if preset["dialect"] == dialect)
        preset = f", or choose its family's policy={name}" if (name := own or next(alike, None)) else ""
        raise UserError(
            f"policy.pixel_multiple={policy.pixel_multiple}, but {policy.model} resizes to multiples of {multiple}, so "
            f"its clicks would miss. Set policy.pixel_multiple={multiple} and policy.dialect={dialect}{preset}."
        )
    if not any(preset["dialect"] == policy.dialect for preset in chosen):
        dialect = policy.dialect
    log.info(
        "%s is a %s model: policy.pixel_multiple=%d, policy.dialect=%s.", policy.model, facts.kind, multiple, dialect
    )
    return replace(policy, pixel_multiple=multiple, dialect=dialect)


def _warn_of_dialect(policy: PolicyConfig, facts: ModelFacts, own: str | None) -> None:
    """Only a warning, as a model may have been fine-tuned to write anything."""
    native = next((name for name in facts.dialects if name in DIALECTS), None)
    if native is None or isinstance(used := DIALECTS[policy.dialect].space, Fractions):
        return
    if own and native != policy.dialect:
        log.warning("policy=%s reads %s with policy.dialect=%s, not %s.", own, policy.model, native, policy.dialect)
    elif isinstance(used, ShownPixels) != isinstance(DIALECTS[native].space, ShownPixels):
        log.warning(
            "policy.dialect=%s reads other coordinates than %s models write. Unless %s was trained on them, its "
            "clicks will miss: set policy.dialect=%s.",
            *(policy.dialect, facts.kind, policy.model, native),
        )


def _assume_size(config: Config, chosen: list[Preset], *, found: bool) -> None:
    """The model's own size is not known, so the plan rests on the preset's."""
    model, theirs = config.policy.model, chosen[0]["model"]
    by_hand = "set policy.dimensions (docs/reference/settings.md)"
    if found:
        log.warning(
            "The config of %s omits its size, so that of %s is used. If it differs, %s.", model, theirs, by_hand
        )
        return
    fix = f"Run `hf download {model} config.json`, or choose its family's policy and {by_hand}"
    unknown = "its config is not in the hub cache" + ", and a dry run fetches nothing" * config.dry_run
    if (config.dry_run or config.launch.name != "local") and any(name_contradicts(model, p["model"]) for p in chosen):
        raise UserError(
            f"policy.model={model} would be planned with the size and coordinates of {theirs}: {unknown}. {fix}."
        )
    log.warning("%s is taken to have the size and coordinates of %s: %s. %s.", model, theirs, unknown, fix)
