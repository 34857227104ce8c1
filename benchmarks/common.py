"""What the benchmarks and the tests share: composing a config, starting the command, and serving VMs and models."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import hydra
from omegaconf import OmegaConf

from waa_rl.config import compose
from waa_rl.config.given import given_keys
from waa_rl.config.parse import parse_config
from waa_rl.config.schema import Config
from waa_rl.config.shipped import ROOT
from waa_rl.envs.addresses import vms_override
from waa_rl.modes import mode_named
from waa_rl.preflight.mode import Job
from waa_rl.preflight.resolve import resolve
from waa_rl.runs.run_directory import read_config, read_summary

MAIN = [sys.executable, str(Path(__file__).resolve().parents[1] / "main.py")]
NO_RUN = Path(os.devnull, "run")
_START_SECONDS = 600

compose.register()


def job_of(folder: Path, *overrides: str) -> Job:
    """What the command would run in `folder`, without its checks."""
    with hydra.initialize_config_dir(str(ROOT / "conf"), version_base="1.3"):
        composed, given = hydra.compose("config", list(overrides)), given_keys(overrides)
    values = cast(dict[str, Any], OmegaConf.to_container(composed, resolve=True))
    return resolve(values, mode_named(values["mode"]), folder, given.keys)


def config_of(*overrides: str) -> Config:
    return job_of(NO_RUN, *overrides).config


def settings_in(run: Path) -> Config:
    """The settings that a run has stored, without its logging to wandb."""
    config = parse_config({key: value for key, value in read_config(run).items() if key != "format"})
    return replace(config, wandb=replace(config.wandb, mode="disabled"))


def start(config: Config, folder: Path) -> float | None:
    """Run an effective config in this process."""
    mode = mode_named(config.mode)
    return mode.start(mode.job(config, folder))


def run_once(config: Config, folder: Path) -> None:
    if read_summary(folder).get("status") != "finished":
        start(config, folder)


def lines(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def finished(folder: Path, *overrides: str) -> dict[str, Any]:
    """Runs the command to its end, where it can import the benchmarks' own envs. Returns the run's summary."""
    command = [*MAIN, f"hydra.run.dir={folder}", "wandb.mode=disabled", "hardware.threads=1", *overrides]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, cwd=Path(__file__).parent)
    summary: dict[str, Any] = json.loads((folder / "summary.json").read_text())
    return summary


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


def _listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def serving_model(folder: Path, *options: str) -> Iterator[tuple[str, str]]:
    """`transformers serve` on a free port. Yields the overrides that point at it."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [str(Path(sys.executable).with_name("transformers")), "serve", str(folder), *options]
    command += f"--host 127.0.0.1 --port {port} --device cpu --dtype float32".split()
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "TRANSFORMERS_VERBOSITY": "error"}
    with subprocess.Popen(
        [*command, "--log-level", "error"], env=offline, stdout=subprocess.DEVNULL, start_new_session=True
    ) as server:
        try:
            deadline = time.monotonic() + _START_SECONDS
            while not _listening(port):
                if server.poll() is not None:
                    raise subprocess.CalledProcessError(server.returncode, command)
                if time.monotonic() > deadline:
                    raise subprocess.TimeoutExpired(command, _START_SECONDS)
                time.sleep(0.1)
            yield f"policy.url=http://127.0.0.1:{port}/v1", f"policy.model={folder}"
        finally:
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)  # the model runs in a child
