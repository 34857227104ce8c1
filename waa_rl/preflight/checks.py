"""Checks that span groups or look at the disk. None loads a model or contacts a machine."""

import filecmp
import logging
import os
import re
import shutil
from collections.abc import Iterable
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path

from waa_rl import ssh
from waa_rl.agents.expert import require_expert
from waa_rl.backends.verl import prepare, rules
from waa_rl.backends.verl.lora import check_base
from waa_rl.config.schema import EXPERT, Config, HardwareConfig, LaunchConfig, listed
from waa_rl.config.shipped import presets
from waa_rl.data.grounding.screens import stored_folder
from waa_rl.errors import UserError
from waa_rl.launch.sky import check_instances
from waa_rl.models import adapter_files, model_files
from waa_rl.models.families import family_named, family_of_dialect
from waa_rl.models.paths import is_hub_name, require_weights
from waa_rl.models.source import ModelSource
from waa_rl.preflight.fit import check_fit
from waa_rl.preflight.mode import Job, Mode
from waa_rl.runs.checkpoint_files import MANIFEST, is_merged_into
from waa_rl.runs.workload import Trains
from waa_rl.settings import Sources

log = logging.getLogger(__name__)

_LAUNCH_OWNERS = {
    **dict.fromkeys(("action", "ssh_options", "python", "packages", "package_data", "secrets"), ("ssh", "sky")),
    **dict.fromkeys(("host", "dir"), ("ssh",)),
    **dict.fromkeys(("max_hours", "idle_minutes", "down", "bucket", "disk_gb"), ("sky",)),
}
COLLECT_FIRST = "To store the expert's, run mode=collect policy=expert, and name its run directory."
WANDB_MODES = ("online", "offline", "disabled", "dryrun")


def check(job: Job) -> None:
    config = job.config
    if job.mode.needs_rewards and job.mode.uses("env") and not config.env.has_rewards:
        raise UserError(
            f"mode={config.mode}: env=desktop is your own desktop, which is neither reset nor scored, so only "
            "mode=act uses it. To train on an application, use env=linux or env=waa."
        )
    _check_policy(config)
    job.mode.check(config)
    _check_curriculum(config)
    _check_launch(config, job.mode)
    for key in ("trainer_cls", "daemon_cls"):
        path = getattr(config.backend, key)
        # Only looked for: importing it would bring in torch.
        package = path and re.split("[.:]", path)[0]
        if path and not (package and package != path and (find_spec(package) or PathFinder.find_spec(package))):
            raise UserError(
                f"backend.{key}={path} cannot be found. Write it as package.module.Class, "
                "in a module that is installed, on PYTHONPATH or in the working directory."
            )
    mode = os.environ.get("WANDB_MODE")
    if mode and mode not in WANDB_MODES and config.wandb.mode == "auto":
        raise UserError(f"WANDB_MODE={mode}: it must be online, offline or disabled.")


def warn_of_ignored(job: Job, keys: Iterable[str]) -> None:
    """`keys` are those that the user has set."""
    ignored = [key for key in keys if not job.mode.uses(key)]
    if ignored:
        log.warning("mode=%s ignores %s. Choose another mode, or leave that out.", job.config.mode, ", ".join(ignored))


def _check_policy(config: Config) -> None:
    policy = config.policy
    if policy.family is not None:
        family_named(policy.family)
    family = family_of_dialect(policy.dialect)
    one_token = policy.pixel_multiple**2
    if policy.max_pixels < one_token:
        raise UserError(f"policy.max_pixels={policy.max_pixels} is less than one image token. Use {one_token} or more.")
    if family.dialect.uses_names and policy.remote:
        raise UserError(
            f"policy.dialect={policy.dialect} needs the model's pointer, which no server runs. Load the model here."
        )
    if not policy.local:
        return
    runs_here = config.launch.name == "local" and not config.dry_run
    for program, package in family.programs.items():
        if runs_here and not shutil.which(program):
            raise UserError(f"policy.dialect={policy.dialect} needs {program}. Run: sudo apt install {package}")
    if policy.load_in_4bit and runs_here and not find_spec("bitsandbytes"):
        raise UserError("policy.load_in_4bit=true needs bitsandbytes. Install it: pip install 'bitsandbytes>=0.50'")
    if folder := ModelSource(policy).folder:
        require_weights("policy.model", policy.model, folder)
        model_files.check_is_model(policy.model, folder)
    elif not is_hub_name(policy.model):
        raise UserError(f"policy.model={policy.model}: no such folder. Name a folder, or a hub model as owner/name.")


def _check_curriculum(config: Config) -> None:
    curriculum, trainer = config.curriculum, config.trainer
    if curriculum.retry and not curriculum.focus:
        raise UserError("curriculum.retry=true works through focus. Add curriculum.focus=true.")
    for name in ("demonstrations", "hints", "rehearsal"):
        check_sources(f"curriculum.{name}", getattr(curriculum, name), config)
    if config.sft.task_dir and not Path(config.sft.task_dir).expanduser().is_dir():
        raise UserError(f"sft.task_dir={config.sft.task_dir}: no such folder. Name the one with the tasks' JSON files.")
    if trainer.stop_at_success and (trainer.select_every == 0 or not trainer.eval_episodes):
        raise UserError(
            f"trainer.stop_at_success={trainer.stop_at_success:g} is judged on selection episodes, and there are none. "
            "Set trainer.select_every and trainer.eval_episodes to 1 or more."
        )


def check_sources(key: str, sources: Sources | None, config: Config) -> None:
    """Check a setting that names demonstrations."""
    if sources == EXPERT:
        tasks = config.env.local_tasks()
        require_expert(key, config.env, tasks.train if tasks else [])
    elif isinstance(sources, list) and EXPERT in sources:
        raise UserError(f"{key}: a list holds only files and folders. {COLLECT_FIRST}")
    for source in listed(sources):
        if not (source.strip() and Path(source).expanduser().exists()):
            raise UserError(
                f"{key}={source}: no such folder or file. "
                "Use expert, a run directory, or a folder of demonstrations (docs/reference/recordings.md)."
            )


def check_labelled_screens(config: Config, asked_by: str) -> None:
    """`asked_by` is the setting that needs them."""
    if config.grounding.screens:
        stored_folder(config.grounding.screens)
    elif not config.env.has_labels:
        raise UserError(
            f"{asked_by}: this env cannot name its widgets. Use env=linux or env=sim, or the screens of such a run "
            "with grounding.screens=RUN_DIRECTORY."
        )


def _check_launch(config: Config, mode: Mode) -> None:
    launch = config.launch
    for name, owners in _LAUNCH_OWNERS.items():
        value = getattr(launch, name)
        if launch.name not in owners and value != getattr(LaunchConfig(), name):
            raise UserError(f"launch.{name}={value}: only launch={' or '.join(owners)} has this setting. Add that.")
    if launch.name != "local" and not mode.uses("launch"):
        raise UserError(f"mode={config.mode} runs on this machine. Leave launch={launch.name} out.")
    ssh.check_options("launch.ssh_options", launch.ssh_options)
    if launch.host is not None:
        ssh.split_target("launch.host", launch.host)
    elif launch.name == "ssh":
        raise UserError("launch=ssh needs a machine. Set launch.host=user@host.")
    if launch.name == "sky":
        check_instances(config.hardware)


def check_model_files(config: Config, *, trains_head: bool = False) -> None:
    """Only a run's first start needs these files: later, its checkpoints stand in for the adapter."""
    policy = config.policy
    if not policy.local:
        return
    source = ModelSource(policy)
    adapter, folder = source.adapter, source.folder
    if family_of_dialect(policy.dialect).head_file and not trains_head and source.head is None:
        raise UserError(
            f"policy.dialect={policy.dialect} needs a pointer, and {policy.lora_checkpoint or policy.model} has none. "
            "mode=sft trains one (docs/reference/pointer.md)."
        )
    if adapter and not (adapter / MANIFEST).exists():
        adapter_files.check_adapter(adapter, planning=config.dry_run)
    if folder is None:
        return
    model_files.check_model(policy.model, folder, planning=config.dry_run)
    if adapter and is_merged_into(adapter / adapter_files.WEIGHTS, folder):
        raise UserError(
            f"policy.model={policy.model} has the adapter in {adapter} merged into it, so that would be applied twice. "
            "Leave policy.lora_checkpoint out, or name the adapter's base in policy.model."
        )
    inner = folder / model_files.INNER_ADAPTER / adapter_files.WEIGHTS
    if inner.is_file():
        if adapter is None:
            raise model_files.inner_adapter_unused(policy.model, folder)
        if not filecmp.cmp(inner, adapter / adapter_files.WEIGHTS):
            log.warning("%s is not used, as policy.lora_checkpoint names another adapter.", inner.parent)
    if config.backend.name == "verl":
        check_base(policy.model, folder)


def check_backend(config: Config, run: Path, trains: Trains) -> None:
    """Check that the backend can honour the settings, and that the machine can hold the local model."""
    if config.backend.name == "verl":
        profile = presets("hardware").get(config.hardware.name)
        rules.check_settings(config, HardwareConfig(**profile) if profile else None)
        prepare.plan_files(config, run)
        config = prepare.with_adapter_rank(config, run)
    check_fit(config, trains, run)
