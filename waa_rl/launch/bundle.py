"""What a job needs on another machine: this package, the files that its settings name, and those settings."""

import os
import re
import shutil
from dataclasses import dataclass, field
from importlib.metadata import requires
from pathlib import Path
from typing import Any

from waa_rl.config import memory
from waa_rl.config.parse import as_values, own_packages
from waa_rl.config.plan import LOADS_MODEL
from waa_rl.config.schema import EXPERT, TINY, Config, LaunchConfig, PolicyConfig, listed
from waa_rl.config.shipped import ROOT
from waa_rl.config.teacher import teacher_of
from waa_rl.data.grounding.screens import stored_folder
from waa_rl.envs.templates.library import SHIPPED, Library
from waa_rl.errors import UserError
from waa_rl.files import write_json
from waa_rl.tracking.checkpoint_files import find_adapter, find_model
from waa_rl.tracking.wandb_log import api_key, own_setting

FORMAT = 1
SETTINGS = "settings.json"

_PACKAGE = Path(__file__).resolve().parents[1]
_SECRETS = ("WANDB_API_KEY", "HF_TOKEN", "WAA_RL_SCORER_TOKEN")
_PLAIN = ("WANDB_MODE", "WANDB_ERROR_REPORTING")
_FOR_A_LOCAL_MODEL = ("torch", "transformers", "peft")
_PATHS = {
    ("policy", "model"): TINY,
    ("env", "task_dir"): None,
    ("sft", "data"): EXPERT,
    ("sft", "task_dir"): None,
    ("curriculum", "demonstrations"): EXPERT,
    ("curriculum", "hints"): EXPERT,
    ("curriculum", "rehearsal"): None,
}
"""The settings that may name a folder, each with the word that never does."""


@dataclass(frozen=True)
class Bundle:
    folder: Path
    """Becomes the job's folder over there."""
    inputs: dict[str, Path] = field(default_factory=dict)
    """Folders of this machine, by their place in the job's folder."""
    variables: dict[str, str] = field(default_factory=dict, repr=False)
    """Secrets among them, so they are never written down."""


def stage(config: Config, run: Path, given: list[str] | None = None) -> Bundle:
    bundle = Bundle(run / "launch" / "bundle", variables=_variables(config))
    shutil.rmtree(bundle.folder, ignore_errors=True)
    code, skip = bundle.folder / "code", shutil.ignore_patterns("__pycache__", "_data", ".*")
    shutil.copytree(_PACKAGE, code / _PACKAGE.name, ignore=skip)
    for name in ("conf", "experiments", "requirements"):
        shutil.copytree(ROOT / name, code / _PACKAGE.name / "_data" / name, ignore=skip)
    shutil.copy2(ROOT / "Makefile", code / _PACKAGE.name / "_data")
    for source in own_packages(config):
        shutil.copytree(source, code / source.name, ignore=skip) if source.is_dir() else shutil.copy2(source, code)
    (bundle.folder / "requirements.txt").write_text("\n".join(_requirements(config)) + "\n")
    values: dict[str, Any] = as_values(config) | {"dry_run": False, "launch": as_values(LaunchConfig())}
    values["wandb"]["name"] = config.wandb.name or run.name
    _point_at_copies(config, values, bundle.inputs)
    _add_templates(config, values, bundle)
    write_json(bundle.folder / SETTINGS, {"format": FORMAT, "config": values, "given": given})
    return bundle


def job_arguments(config: Config) -> list[str]:
    """Of `job.sh`: the GPUs that it needs, the interpreter to start from, and the engine to install."""
    needed = memory.ranks(config) if config.backend.name == "verl" else 1
    gpus = needed if config.hardware.gpus and config.mode in LOADS_MODEL and config.policy.local else 0
    engine = "verl+flash-attn" if gpus and config.backend.flash_attention else "verl"
    installs = config.uses_verl and not config.backend.python
    return [str(gpus), config.launch.python, engine if installs else "none"]


def _policies(config: Config) -> list[PolicyConfig]:
    return [config.policy, *filter(None, [teacher_of(config)])]


def _requirements(config: Config) -> list[str]:
    wanted = {
        "",
        *(policy.kind for policy in _policies(config)),
        *["4bit"] * config.policy.load_in_4bit,
    }  # a vendor's extra has its kind's name
    shown = config.curriculum
    if config.taught_files or any(map(listed, (shown.demonstrations, shown.hints, shown.rehearsal))):
        wanted.add("recordings")
    found = (re.fullmatch(r"(.*?)(?:; extra == .(.*).)?", line) for line in requires("waa-rl") or ())
    ours = [match[1] for match in found if match and (match[2] or "") in wanted]
    if not (config.policy.local or config.backend.daemon_cls):
        ours = [line for line in ours if not line.startswith(_FOR_A_LOCAL_MODEL)]
    return [*ours, *config.env.requirements, *config.launch.packages]


def _variables(config: Config) -> dict[str, str]:
    if unset := [name for name in config.launch.secrets if name not in os.environ]:
        raise UserError(f"launch.secrets names {unset[0]}, which is not set here. Export it, or leave it out.")
    found = {name: os.environ.get(name) for name in (*_PLAIN, *_SECRETS, *config.launch.secrets)}
    found |= {policy.api_key_env: os.environ.get(policy.api_key_env) for policy in _policies(config) if policy.remote}
    found |= {"WANDB_BASE_URL": own_setting("base_url"), "WANDB_ENTITY": own_setting("entity")}
    found["WANDB_API_KEY"] = api_key() if config.wandb.mode in ("auto", "online") else None
    return {name: value for name, value in found.items() if value}


def _add_templates(config: Config, values: dict[str, Any], bundle: Bundle) -> None:
    """Reading them here names a mistake before a machine is paid for. Only the files that they use travel."""
    library = getattr(config.env, "library", None)
    if not isinstance(library, Library) or values["env"]["templates"] == SHIPPED:
        return
    source, place = Path(values["env"]["templates"]).expanduser(), "inputs/env.templates"
    copies = bundle.inputs[place] = bundle.folder.with_name("templates")
    shutil.rmtree(copies, ignore_errors=True)
    for path in filter(Path.is_file, library.files):
        copy = copies / path.relative_to(source if source.is_dir() else source.parent)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(path, copy)
    values["env"]["templates"] = place if source.is_dir() else f"{place}/{source.name}"


def _copied(setting: str, place: str, inputs: dict[str, Path]) -> str:
    """The setting as it is over there. A file names tasks or images relative to itself, so its folder goes too."""
    if not (path := Path(setting).expanduser().resolve()).exists():
        return setting
    inputs[place] = path if path.is_dir() else path.parent
    return place if path.is_dir() else f"{place}/{path.name}"


def _point_at_copies(config: Config, values: dict[str, Any], inputs: dict[str, Path]) -> None:
    """The new paths are relative and the same on every machine, so a run can move from one to the next."""
    paths = {key: word for key, word in _PATHS.items() if config.policy.local or key != ("policy", "model")}
    if config.policy.local and config.policy.model != TINY:
        values["policy"]["model"] = find_model(config.policy.model)
    for (group, key), word in paths.items():
        place, setting = f"inputs/{group}.{key}", values[group].get(key)
        if isinstance(setting, list):
            values[group][key] = [_copied(one, f"{place}.{number}", inputs) for number, one in enumerate(setting)]
        elif setting and setting != word:
            values[group][key] = _copied(setting, place, inputs)
    if (
        config.uses_grounding or config.mode == "overnight"
    ) and config.grounding.screens:  # without the rest of its run
        place = values["grounding"]["screens"] = "inputs/grounding.screens"
        inputs[place] = stored_folder(config.grounding.screens).resolve()
    if config.policy.lora_checkpoint:
        adapter = find_adapter(config.policy.lora_checkpoint)
        place = values["policy"]["lora_checkpoint"] = "inputs/adapter/checkpoints/start"
        inputs[place] = adapter
        if (base := adapter.parent.parent / "base_model").is_dir():
            inputs["inputs/adapter/base_model"] = base
    if config.uses_verl:
        root = config.backend.vagen_root or os.environ.get("VAGEN_ROOT")
        if root and (package := Path(root).expanduser().resolve() / "vagen").is_dir():
            inputs["inputs/VAGEN/vagen"] = package
        values["backend"]["vagen_root"] = "inputs/VAGEN"
