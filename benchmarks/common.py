"""What the benchmarks share: composing a config, starting the command, and serving VMs."""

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

MAIN = [sys.executable, str(Path(__file__).resolve().parents[1] / "main.py")]


def config_of(*overrides: str) -> Config:
    compose.register()
    with hydra.initialize_config_dir(str(compose.ROOT / "conf"), version_base="1.3"):
        composed = hydra.compose("config", list(overrides))
    return parse_config(cast(dict[str, Any], OmegaConf.to_container(composed, resolve=True)))


def lines(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_text().splitlines()]


def _vms(addresses: list[dict[str, str]]) -> str:
    entries = ('{{server_url:"{server_url}",evaluate_url:"{evaluate_url}"}}'.format(**vm) for vm in addresses)
    return f"env.vms=[{','.join(entries)}]"


@contextmanager
def serving(folder: Path, vms: int, *overrides: str) -> Iterator[str]:
    """`mode=serve` on free ports. Yields the override that points at it."""
    free = _vms([dict.fromkeys(("server_url", "evaluate_url"), "http://localhost:0")] * vms)
    command = [*MAIN, "mode=serve", free, f"hydra.run.dir={folder}", *overrides]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
        try:
            while not (folder / "serve.json").exists() and server.poll() is None:
                time.sleep(0.1)
            yield _vms(json.loads((folder / "serve.json").read_text())["vms"])
        finally:
            server.terminate()
