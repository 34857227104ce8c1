"""The policy that a section's `teacher` and `teacher_settings` name."""

from collections.abc import Mapping
from typing import Any

from waa_rl.config.parse import defaults_of, parse_policy, policy_auto_keys
from waa_rl.config.schema import Config, PolicyConfig
from waa_rl.config.shipped import presets
from waa_rl.errors import UserError, suggest
from waa_rl.preflight.resolve import resolve_policy


def named_teacher(section: str, name: str, settings: Mapping[str, Any], config: Config) -> PolicyConfig:
    known = presets("policy")
    if name not in known:
        raise UserError(
            f"{section}.teacher={name}: there is no such policy.{suggest(name, known)} "
            f"Choose from {', '.join(known)}, or null for none."
        )
    values = defaults_of(PolicyConfig) | known[name] | dict(settings)
    try:
        return resolve_policy(parse_policy(values), policy_auto_keys(values), config)
    except UserError as error:
        raise UserError(f"{section}.teacher_settings: {error}") from None
