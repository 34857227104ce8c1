"""Refusing a run that is estimated not to fit, with the nearest setting that does."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from waa_rl.config import memory
from waa_rl.config.schema import TINY, Config, Dimensions, HardwareConfig
from waa_rl.config.shipped import presets
from waa_rl.errors import UserError

_FEWEST_PIXELS = 250_000  # below this, a desktop's text cannot be read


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
        ("policy", "max_pixels", _FEWEST_PIXELS),
    ):
        value = getattr(getattr(config, group), key)
        while (value := value // 2) >= least:
            yield change(group, key, value)
    if config.backend.name == "standalone" and not config.sft.full:
        yield change("policy", "load_in_4bit", True)
    policies = {name: values for name, values in presets("policy").items() if values["model"] != TINY}
    sizes = {name: Dimensions(**values["dimensions"]) for name, values in policies.items()}
    # A profile brings a policy of its own, unless one is named.
    same = "".join(f" policy={name}" for name, values in policies.items() if values["model"] == config.policy.model)
    machines = [HardwareConfig(**values) for values in presets("hardware").values()]
    for machine in sorted(machines, key=lambda machine: (machine.gpu_gib or 0, machine.host_gib or 0)):
        if machine.gpus:
            yield f"hardware={machine.name}{same}", replace(config, hardware=machine)
    for name in sorted(sizes, key=lambda name: -sizes[name].parameters):
        if config.backend.name != "verl" or "pixel_multiple" in policies[name]:
            yield f"policy={name}", change("policy", "dimensions", sizes[name])[1]
