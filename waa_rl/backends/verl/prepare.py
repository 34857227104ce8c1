"""Finds things on this machine, and writes and prints the plan."""

import os
import re
import shutil
import sys
from dataclasses import replace
from pathlib import Path

from waa_rl.backends.verl.layout import Layout
from waa_rl.backends.verl.lora import lora_settings
from waa_rl.backends.verl.plan import Places, plan
from waa_rl.config.parse import own_packages
from waa_rl.config.schema import TINY, Config
from waa_rl.files import write_atomic
from waa_rl.tracking.checkpoint_files import find_adapter, find_model, newest_whole
from waa_rl.tracking.console import say

_PACKAGE = Path(__file__).resolve().parents[2]
_OWN_INTERPRETER = ".venv-verl/bin/python"


def places_of(config: Config, run: Path) -> Places:
    run = run.resolve()
    root = config.backend.vagen_root or os.environ.get("VAGEN_ROOT")
    made = (str(path) for home in (Path.cwd(), _PACKAGE.parent) if (path := home / _OWN_INTERPRETER).exists())
    python = config.backend.python or os.environ.get("VAGEN_PYTHON") or next(made, None)
    return Places(
        run=run,
        cwd=Path.cwd(),
        own_python=Path(sys.executable),
        model=str(Layout(run).base_model) if config.policy.model == TINY else find_model(config.policy.model),
        vagen_root=Path(root).expanduser().resolve() if root else None,
        # Not resolved: a virtual environment's interpreter is a link, and its target has other packages.
        python=Path(shutil.which(python) or python).expanduser().absolute() if python else None,
    )


def with_adapter_rank(config: Config, run: Path) -> Config:
    """An adapter brings its own rank, without which vLLM would ignore it."""
    if config.policy.lora_checkpoint is None:
        return config
    newest = newest_whole(run)
    settings = lora_settings(newest[0] if newest else find_adapter(config.policy.lora_checkpoint))
    return replace(config, policy=replace(config.policy, lora_rank=settings["r"], lora_alpha=settings["lora_alpha"]))


def plan_files(config: Config, run: Path) -> dict[Path, str]:
    places = places_of(config, run)
    # The settings stay the user's own, which a resumed run is compared with.
    settings = Layout(places.run).settings
    return plan(with_adapter_rank(config, run), places) | {settings: plan(config, places)[settings]}


def write_plan(config: Config, run: Path) -> None:
    layout, files = Layout(run.resolve()), plan_files(config, run)
    layout.folder.mkdir(exist_ok=True)
    for path, text in files.items():
        write_atomic(path, text)
    layout.script.chmod(0o755)
    _link_packages(config, layout.packages)
    for path in (layout.train_envs, layout.val_envs, layout.overrides):
        say(f"\n{path}", "bold")
        say(re.sub(r"seed_list: \[0,[^]]*\s(\d+)\]", r"seed_list: [0, ..., \1]", files[path]).rstrip())
    say(f"\nvagen.main_ppo is started by {layout.script}")


def _link_packages(config: Config, folder: Path) -> None:
    """Ours and the user's, one by one: the folder that holds them may hold another torch as well."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    (folder / _PACKAGE.name).symlink_to(_PACKAGE)
    for source in own_packages(config):
        (folder / source.name).symlink_to(source.resolve())
