"""A trained model is shown the prompt that it was trained on, unless the user asks for another."""

import json
import logging
import textwrap
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from waa_rl.config.plan import LOADS_MODEL
from waa_rl.config.schema import TINY, Config, PolicyConfig
from waa_rl.errors import UserError
from waa_rl.tracking.checkpoint_files import MANIFEST, find_adapter, find_model, read_manifest

log = logging.getLogger(__name__)

_PLAIN = {"prompt": "plain", "screenshots": 1, "system_prompt": None}
"""What a checkpoint that lacks these keys was shown."""
_OF_THE_LAYOUT = ("screenshots", "history", "system_prompt")


def with_trained_prompt(config: Config, given: Collection[str]) -> Config:
    """With the prompt settings of the checkpoint that a new run starts from. Those in `given` stay, with a warning."""
    policy = config.policy
    prompted = config.mode in (*LOADS_MODEL, "export") and policy.kind in ("local", "endpoint")
    if not prompted or not (folder := _checkpoint(policy)):
        return config
    chosen = {key.removeprefix("policy.").removesuffix("_file") for key in given if key.startswith("policy.")}
    if not (folder / MANIFEST).exists():
        if policy.prompt == "plain" or "prompt" in chosen:
            return config
        log.warning(
            "The adapter in %s does not say how it was prompted, so it gets policy.prompt=plain. If it was trained "
            "in the layout of the model's maker, set policy.prompt=native.",
            folder,
        )
        return replace(config, policy=replace(policy, prompt="plain"))
    if not (trained := stored_prompt(policy)):
        return config
    if "prompt" in chosen and trained["prompt"] != policy.prompt:
        trained = {key: value for key, value in trained.items() if key not in _OF_THE_LAYOUT}
    differing = {key: value for key, value in trained.items() if value != getattr(policy, key)}
    taken = {key: value for key, value in differing.items() if key not in chosen}
    for key in sorted(differing.keys() & chosen):
        theirs, ours = _shown(key, differing[key]), _shown(key, getattr(policy, key))
        log.warning("%s was trained with %s; this run uses %s. Leave it out to use the former.", folder, theirs, ours)
    if taken:
        log.info("%s brings its prompt settings: %s", folder, ", ".join(_shown(*item) for item in taken.items()))
    return replace(config, policy=replace(policy, **taken))


def stored_prompt(policy: PolicyConfig) -> dict[str, Any]:
    """The settings in the checkpoint that the policy starts from, if it has any."""
    if (folder := _checkpoint(policy)) and (folder / MANIFEST).exists():
        with suppress(ValueError):  # loading it says what is damaged
            return _PLAIN | dict(read_manifest(folder)["prompt"])
    return {}


def _checkpoint(policy: PolicyConfig) -> Path | None:
    if policy.lora_checkpoint is not None:
        with suppress(UserError):  # a run that has begun needs it no more, and a new one is refused later
            return find_adapter(policy.lora_checkpoint)
    elif policy.model not in (TINY, "") and ((folder := Path(find_model(policy.model))) / MANIFEST).exists():
        return folder
    return None


def _shown(key: str, value: Any) -> str:
    if key == "system_prompt" and value:
        return f"policy.{key}={textwrap.shorten(value, 60, placeholder='...')!r} ({len(value)} characters)"
    return f"policy.{key}={value if isinstance(value, str) else json.dumps(value)}"


def check_screenshots(policy: PolicyConfig, given: Collection[str]) -> None:
    if "policy.screenshots" in given and policy.screenshots > policy.prompt_builder().most_screens:
        raise UserError(
            f"policy.screenshots={policy.screenshots}, but policy.prompt=plain shows one. Add policy.prompt=native."
        )
