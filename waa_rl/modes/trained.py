"""From the path of a trained model to the settings that load it as it was trained."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from waa_rl.config.parse import parse_policy
from waa_rl.config.schema import TINY, PolicyConfig
from waa_rl.errors import UserError
from waa_rl.files import read_json
from waa_rl.modes.own_prompt import stored_prompt
from waa_rl.tracking.checkpoint_files import EXPORTED, MANIFEST, newest_whole, read_manifest
from waa_rl.tracking.run_directory import read_config


def checkpoint_in(path: Path) -> Path | None:
    """`path` is a checkpoint or an export of ours, or a run directory that holds one."""
    if newest := newest_whole(path):
        return newest[0]
    return next((folder for folder in (path, path / EXPORTED) if (folder / MANIFEST).is_file()), None)


def run_of(checkpoint: Path) -> Path | None:
    run = checkpoint.parent.parent
    return run if checkpoint.parent.name == "checkpoints" and (run / "config.yaml").is_file() else None


def policy_of(checkpoint: Path) -> PolicyConfig:
    try:
        read_manifest(checkpoint)
    except ValueError as error:
        raise UserError(f"{checkpoint} is damaged ({error}). Copy it again, or use an earlier checkpoint.") from None
    values: dict[str, Any] = read_config(run)["policy"] if (run := run_of(checkpoint)) else {}
    if (adapter := checkpoint / "adapter_config.json").is_file():
        # The run's own setting may be a relative path, or a run directory that has moved on.
        base, named = read_json(adapter)["base_model_name_or_path"], values.get("model")
        values |= {
            "model": base if not named or (named != TINY and Path(base).is_dir()) else named,
            "lora_checkpoint": str(checkpoint),
        }
    else:
        values |= {"model": str(checkpoint), "lora_checkpoint": None}
    policy = parse_policy(values)
    return replace(policy, **stored_prompt(policy))
