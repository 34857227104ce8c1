"""What the benchmarks and the tests share: composing a config, starting the command, and serving VMs."""

import json
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

import hydra
from omegaconf import OmegaConf

from waa_rl.config import compose
from waa_rl.config.parse import parse_config
from waa_rl.config.schema import Config
from waa_rl.config.shipped import ROOT
from waa_rl.envs.addresses import vms_override

MAIN = [sys.executable, str(Path(__file__).resolve().parents[1] / "main.py")]

compose.register()


def config_of(*overrides: str) -> Config:
    with hydra.initialize_config_dir(str(ROOT / "conf"), version_base="1.3"):
        composed = hydra.compose("config", list(overrides))
    return parse_config(cast(dict[str, Any], OmegaConf.to_container(composed, resolve=True)))


def lines(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


@contextmanager
def serving(folder: Path, *overrides: str, vms: int = 1) -> Iterator[str]:
    """`mode=serve` on free ports. Yields the override that points at it."""
    free = vms_override([dict.fromkeys(("server_url", "evaluate_url"), "http://localhost:0")] * vms)
    command = [*MAIN, "mode=serve", free, f"hydra.run.dir={folder}", *overrides]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
        try:
            while not (folder / "serve.json").exists() and server.poll() is None:
                time.sleep(0.1)
            yield vms_override(json.loads((folder / "serve.json").read_text())["vms"])
        finally:
            server.kill()
