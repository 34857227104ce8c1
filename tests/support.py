"""Composing configs and running the product, in this process or as a user would."""

import asyncio
import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
import time
from contextlib import contextmanager
from pathlib import Path

import common
import pytest
from common import lines
from forked import forked, run_forked

from waa_rl.config.shipped import presets
from waa_rl.envs.pool import Pool
from waa_rl.launch.bundle import stage
from waa_rl.models.families import by_dialect
from waa_rl.models.source import ModelSource
from waa_rl.modes import mode_named
from waa_rl.preflight.checks import check
from waa_rl.runs.run import Run

ROOT = Path(__file__).resolve().parents[1]
DATA = Path(os.environ.get("WAA_RL_TEST_DATA", "not set"))
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="set WAA_RL_TEST_DATA (see docs/development.md)")
DIALECTS = {name: family.dialect for name, family in by_dialect().items()}
PUBLISHED = [name for name, preset in presets("policy").items() if preset.get("family", "tiny") != "tiny"]
SHORT = ("trainer.steps=2", "trainer.tasks_per_step=4", "trainer.eval_episodes=6")


def job_of(folder, *overrides):
    check(job := common.job_of(Path(folder), *overrides))
    return job


def config_of(*overrides):
    return job_of(common.NO_RUN, *overrides).config


def run_in(folder, config):
    """The run directory as the config's mode would open it."""
    return Run(folder, config, ModelSource(config.policy), workload_of(config))


def workload_of(config):
    return mode_named(config.mode).workload(config)


def staged(config, folder):
    return stage(config, workload_of(config), folder)


def run(folder, *overrides):
    job = job_of(folder, *overrides)
    return job.mode.start(job)


@contextmanager
def trainer_for(folder, *overrides):
    """Yields the trainer, and the first group that its policy plays."""
    from waa_rl.backends.standalone.launch import build

    config = config_of(*overrides)
    with run_in(folder, config) as this:
        rollouts, trainer = build(this, Pool(config.env), config.env.local_tasks())
        yield trainer, asyncio.run(rollouts.training_group(0))


def command(folder, *overrides):
    return [sys.executable, str(ROOT / "main.py"), f"hydra.run.dir='{folder}'", *overrides]


def cli(folder, *overrides, cwd=None, **options):
    """`options` are those of `subprocess.run`, and need a new interpreter."""
    words = command(folder, *overrides)
    if not options:
        return run_forked(words, cwd)
    return subprocess.run(words, cwd=cwd, capture_output=True, text=True, timeout=900, **options)


def started(folder, *overrides):
    return forked(command(folder, *overrides))


@contextmanager
def started_afresh(arguments):
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_for(condition, process=None, seconds=600):
    deadline = time.monotonic() + seconds
    while not condition():
        assert process is None or process.poll() is None, process.stdout.read()
        assert time.monotonic() < deadline
        time.sleep(0.02)


def read(path):
    return json.loads(path.read_text())


def numbers(folder):
    """A run's metrics, less its timings."""
    return [{k: v for k, v in row.items() if not k.startswith("time/")} for row in lines(folder / "metrics.jsonl")]


def released(commit, folder):
    """Unpacks an earlier commit into `folder`, so that it can write runs itself."""
    archive = subprocess.run(["git", "-C", ROOT, "archive", commit], capture_output=True)
    if archive.returncode:
        pytest.skip(f"needs a clone that has commit {commit}")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    return folder


@contextmanager
def chromium():
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    offline = (
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        "--disable-background-networking",
        "--disable-component-update",
    )
    for argument in ("--headless", "--no-sandbox", "--disable-dev-shm-usage", "--window-size=1400,1400", *offline):
        options.add_argument(argument)
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver
