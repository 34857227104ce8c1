"""Shortening a preset's prompt to fit the machine, and refusing a run that does not fit, with a setting that does."""

import logging
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

from waa_rl.backends.verl.rules import too_new
from waa_rl.config import memory
from waa_rl.config.plan import LOADS_MODEL
from waa_rl.config.schema import Config, Dimensions, HardwareConfig, PolicyConfig
from waa_rl.config.shipped import presets
from waa_rl.errors import UserError

log = logging.getLogger(__name__)

_FEWEST_PIXELS = 250_000  # below this, a desktop's text cannot be read
_COMFORTABLE = 0.95  # the estimate is rough, so a setting that we choose leaves room if it can


def with_fitting_prompt(config: Config, chosen: Collection[str]) -> Config:
    """A native prompt that is too long gives up as little as it must. The `chosen` keys stay as they are."""
    policy = config.policy
    checked = config.mode in LOADS_MODEL and policy.local and config.hardware.check_memory
    if not checked or policy.prompt != "native" or memory.estimate(config).fits:
        return config
    if "policy.screenshots" in chosen and policy.screenshots > 1:
        chosen = {*chosen, "policy.prompt"}  # a plain prompt shows one
    for most in (_COMFORTABLE, 1):
        changes: dict[str, Any] = {}
        for key, value in _shorter_prompts(policy):
            if f"policy.{key}" not in chosen:
                changes[key] = value
                if memory.estimate(shorter := replace(config, policy=replace(policy, **changes))).share <= most:
                    log.warning(
                        "The full prompt is estimated not to fit hardware=%s, so this run uses %s "
                        "(docs/reference/prompts.md).",
                        config.hardware.name,
                        " ".join(f"policy.{key}={value}" for key, value in changes.items()),
                    )
                    return shorter
    return config


def _shorter_prompts(policy: PolicyConfig) -> Iterator[tuple[str, Any]]:
    """Each step adds to those before it. The last leaves a plain prompt of a megapixel."""
    yield from (("screenshots", count) for count in reversed(range(1, policy.screenshots)))
    yield from (("history", count) for count in (10, 5) if count < policy.prompt_builder().most_steps)
    if (pixels := 1_048_576 if policy.pixel_multiple == 32 else 1_003_520) < policy.max_pixels:
        yield "max_pixels", pixels
    yield "prompt", "plain"


def check_fit(config: Config) -> None:
    if not config.hardware.check_memory or (need := memory.estimate(config)).fits:
        return
    fitting = (text for text, changed in _alternatives(config) if memory.estimate(changed).fits)
    nearest = f"It would fit with {text}." if (text := next(fitting, None)) else "No one change makes it fit."
    raise UserError(
        f"policy.model={config.policy.model} is estimated not to fit hardware={config.hardware.name} with "
        f"backend={config.backend.name}: it needs {need}. {nearest} To try regardless, set hardware.check_memory=false."
    )


def _alternatives(config: Config) -> Iterator[tuple[str, Config]]:
    """From the changes that leave the experiment alone to those that replace the model."""

    def change(group: str, key: str, value: Any) -> tuple[str, Config]:
        settings = replace(getattr(config, group), **{key: value})
        return f"{group}.{key}={str(value).lower()}", replace(config, **{group: settings})

    yield change("backend", "sharing", "auto")
    yield change("hardware", "gradient_checkpointing", True)
    for group, key, least in (
        ("hardware", "micro_batch_tokens", 512),
        ("hardware", "sample_batch_tokens", 512),
        ("trainer", "eval_episodes", 8),
        ("trainer", "tasks_per_step", 1),
        ("policy", "lora_rank", 8),
        ("policy", "screenshots", 1),
        ("policy", "max_pixels", _FEWEST_PIXELS),
    ):
        value = getattr(getattr(config, group), key)
        while (value := value // 2) >= least:
            yield change(group, key, value)
    if config.backend.name == "standalone" and not config.sft.full:
        yield change("policy", "load_in_4bit", True)
    policies = {name: values for name, values in presets("policy").items() if "dimensions" in values}
    sizes = {name: Dimensions(**values["dimensions"]) for name, values in policies.items()}
    # A profile brings a policy of its own, unless one is named.
    same = "".join(f" policy={name}" for name, values in policies.items() if values["model"] == config.policy.model)
    machines = [HardwareConfig(**values) for values in presets("hardware").values()]
    for machine in sorted(machines, key=lambda machine: (machine.gpu_gib or 0, machine.host_gib or 0)):
        if machine.gpus:
            yield f"hardware={machine.name}{same}", replace(config, hardware=machine)
    for name in sorted(sizes, key=lambda name: -sizes[name].parameters):
        if config.backend.name != "verl" or (
            "pixel_multiple" in policies[name] and not too_new(policies[name]["model"])
        ):
            yield f"policy={name}", change("policy", "dimensions", sizes[name])[1]
