"""What a job needs on another machine: this package, the files that its settings name, and those settings."""

import os
import re
import shutil
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from fnmatch import fnmatch
from importlib.metadata import requires
from pathlib import Path
from typing import Any

from rich import filesize

from waa_rl.config.parse import as_values, own_packages
from waa_rl.config.schema import Config, LaunchConfig, PolicyConfig
from waa_rl.config.shipped import ROOT
from waa_rl.envs.addresses import AddressedEnv
from waa_rl.envs.waa.started import TOKEN_VARIABLE, token_for
from waa_rl.errors import UserError, named, warn_once
from waa_rl.files import visible_files, write_json
from waa_rl.launch.inputs import Input, Inputs
from waa_rl.models import memory
from waa_rl.models.families import family_of_dialect
from waa_rl.report.wandb_log import api_key, own_setting
from waa_rl.runs.workload import Workload

FORMAT = 1
SETTINGS = "settings.json"

_PACKAGE = Path(__file__).resolve().parents[1]
_SECRETS = ("WANDB_API_KEY", "HF_TOKEN", TOKEN_VARIABLE)
_PLAIN = ("WANDB_MODE", "WANDB_ERROR_REPORTING")
_FOR_A_LOCAL_MODEL = ("torch", "transformers", "peft")
_MODULES = ("*.py", "*.so")


@dataclass(frozen=True)
class Bundle:
    folder: Path
    """The local folder that is copied to become the job's folder on the remote machine."""
    inputs: Inputs
    variables: dict[str, str] = field(repr=False)
    """The job's environment variables. They include secrets, so they are never written to a file."""

    def parts_with(self, run: Input | None) -> list[Input]:
        return [*self.inputs.parts, run] if run else self.inputs.parts

    def listing(self, run: Input | None) -> str:
        """List everything that is copied from this machine, with sizes."""
        own = Input.of(".", self.folder, filter(Path.is_file, self.folder.rglob("*")))
        parts = [own, *self.parts_with(run)]
        sizes = [part.size for part in parts]
        lines = [
            f"  {filesize.decimal(size):>10}  {len(part.files):>6,} file(s) of {part.root} to {part.place}"
            for part, size in zip(parts, sizes, strict=True)
        ]
        return "\n".join([*lines, f"  {filesize.decimal(sum(sizes)):>10}  in all"])


def stage(config: Config, workload: Workload, run: Path, given: list[str] | None = None) -> Bundle:
    values: dict[str, Any] = as_values(config) | {"dry_run": False, "launch": as_values(LaunchConfig())}
    values["wandb"]["name"] = config.wandb.name or run.name
    folder, packed = (run.absolute() / "launch" / name for name in ("bundle", "packed"))
    for earlier in (folder, packed):
        shutil.rmtree(earlier, ignore_errors=True)
    bundle = Bundle(folder, Inputs(config, workload, values, packed), _variables(config, workload))
    code, skip = bundle.folder / "code", shutil.ignore_patterns("__pycache__", "_data", ".*")
    shutil.copytree(_PACKAGE, code / _PACKAGE.name, ignore=skip)
    # The job gets its settings resolved, so it reads only the presets, and the user's experiments stay here.
    for name in ("conf", "requirements"):
        shutil.copytree(ROOT / name, code / _PACKAGE.name / "_data" / name, ignore=skip)
    shutil.copy2(ROOT / "Makefile", code / _PACKAGE.name / "_data")
    for source in own_packages(config):
        for path in _package_files(source, config.launch.package_data):
            copy = code / path.relative_to(source.parent)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(path, copy)
    (bundle.folder / "requirements.txt").write_text("\n".join(_requirements(config, workload)) + "\n")
    if packages := system_packages(config):
        (bundle.folder / "packages.txt").write_text("\n".join(packages) + "\n")
    copied = [asdict(one) for one in bundle.inputs.copied]
    write_json(bundle.folder / SETTINGS, {"format": FORMAT, "config": values, "given": given, "inputs": copied})
    return bundle


def _package_files(source: Path, data: list[str]) -> Iterator[Path]:
    """The modules of the user's package, and what `launch.package_data` names. The rest may be keys or results."""
    left_out = []
    for path in visible_files(source) if source.is_dir() else [source]:
        name = str(path.relative_to(source)) if source.is_dir() else path.name
        if any(fnmatch(name, pattern) for pattern in (*_MODULES, *data)):
            yield path
        else:
            left_out.append(name)
    if left_out:
        warn_once(
            f"These files of {source} are not modules, and stay here: {named(left_out)}. "
            "Name those that your code reads in launch.package_data."
        )


def system_packages(config: Config) -> list[str]:
    """Return the Debian packages to install. Only a rented machine gets any; the user's own is left alone."""
    dialects = config.policy.dialect, str(config.overnight.student.get("dialect", config.policy.dialect))
    of_the_policy = {package for name in dialects for package in family_of_dialect(name).programs.values()}
    return [*config.env.system_packages(), *sorted(of_the_policy)] if config.launch.name == "sky" else []


def job_arguments(config: Config, workload: Workload) -> list[str]:
    """Return the arguments of `job.sh`: the number of GPUs, the interpreter, and the engine to install."""
    needed = memory.ranks(config) if config.backend.name == "verl" else 1
    gpus = needed if config.hardware.gpus and workload.plays and config.policy.local else 0
    engine = "verl+flash-attn" if gpus and config.backend.flash_attention else "verl"
    installs = config.uses_verl and not config.backend.python
    return [str(gpus), config.launch.python, engine if installs else "none"]


def _policies(config: Config, workload: Workload) -> list[PolicyConfig]:
    return [config.policy, workload.teacher] if workload.teacher else [config.policy]


def _requirements(config: Config, workload: Workload) -> list[str]:
    wanted = {"", *(policy.kind for policy in _policies(config, workload))}  # A vendor's extra has its kind's name.
    if config.policy.load_in_4bit:
        wanted.add("4bit")
    found = (re.fullmatch(r"(.*?)(?:; extra == .(.*).)?", line) for line in requires("waa-rl") or ())
    ours = [match[1] for match in found if match and (match[2] or "") in wanted]
    if not (config.policy.local or config.backend.daemon_cls):
        ours = [line for line in ours if not line.startswith(_FOR_A_LOCAL_MODEL)]
    return [*ours, *config.env.requirements, *config.launch.packages]


def _variables(config: Config, workload: Workload) -> dict[str, str]:
    if unset := [name for name in config.launch.secrets if name not in os.environ]:
        raise UserError(f"launch.secrets names {unset[0]}, which is not set here. Export it, or leave it out.")
    found = {name: os.environ.get(name) for name in (*_PLAIN, *_SECRETS, *config.launch.secrets)}
    if isinstance(config.env, AddressedEnv):
        found[TOKEN_VARIABLE] = token_for(config.env.all_vms()[0])
    for policy in _policies(config, workload):
        if policy.remote:
            found[policy.api_key_env] = os.environ.get(policy.api_key_env)
    found |= {"WANDB_BASE_URL": own_setting("base_url"), "WANDB_ENTITY": own_setting("entity")}
    found["WANDB_API_KEY"] = api_key() if config.wandb.mode in ("auto", "online") else None
    return {name: value for name, value in found.items() if value}
