"""The teacher that `overnight.teacher` names, as `policy` settings."""

from typing import Any, cast

from omegaconf import OmegaConf

from waa_rl.config import resolvers
from waa_rl.config.parse import parse_policy
from waa_rl.config.schema import Config, PolicyConfig
from waa_rl.config.shipped import presets
from waa_rl.errors import UserError, suggest


def teacher_of(config: Config) -> PolicyConfig | None:
    """None unless the run collects demonstrations itself."""
    name, known = config.overnight.teacher, presets("policy")
    if config.mode != "overnight" or name is None or config.taught_files:
        return None
    if name not in known:
        raise UserError(
            f"overnight.teacher={name}: there is no such policy.{suggest(name, known)} "
            f"Choose from {', '.join(known)}, or null for none."
        )
    resolvers.register()
    values = OmegaConf.create({"policy": known[name] | config.overnight.teacher_settings})
    try:
        return parse_policy(cast(dict[str, Any], OmegaConf.to_container(values.policy, resolve=True)))
    except UserError as error:
        raise UserError(f"overnight.teacher_settings: {error}") from None
