import gc
import os
import shutil
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# One thread each, as the tests run two at a time; and wandb must reach for nothing outside.
os.environ |= {
    "OMP_NUM_THREADS": "1",
    "WANDB_MODE": "disabled",
    "WANDB_ERROR_REPORTING": "false",
    "WANDB_BASE_URL": "http://127.0.0.1:9",
    "WANDB__STATS_COREWEAVE_METADATA_BASE_URL": "http://127.0.0.1:9",
    **dict.fromkeys(("WANDB__DISABLE_STATS", "WANDB__DISABLE_META", "WANDB__DISABLE_MACHINE_INFO"), "true"),
}
for variable in ("WANDB_API_KEY", "WAA_RL_SCORER_TOKEN"):
    os.environ.pop(variable, None)

settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow])
settings.load_profile("seeded")


def pytest_itemcollected(item):
    if {"browser", "window"} & set(item.fixturenames):  # a real one
        item.add_marker("long")


def pytest_collection_finish():
    gc.freeze()  # so that no collection walks through all that torch and transformers have imported


@pytest.fixture(scope="session", autouse=True)
def private_folders(tmp_path_factory):
    """The workers share one cache, so the tiny model is warm-started once, by whichever asks first."""
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    os.environ["WAA_RL_CACHE"] = os.environ.get("WAA_RL_TEST_CACHE", str(shared / "cache"))
    os.environ["WAA_RL_LEASES"] = str(base / "leases")
    os.environ["WAA_RL_VMS"] = str(base / "vms.json")


@pytest.fixture(autouse=True)
def no_history(private_folders):
    """A port comes up again, and is then another VM."""
    for path in Path(os.environ["WAA_RL_LEASES"]).glob("*.json"):
        path.unlink()


@pytest.fixture(scope="module")
def browser():
    if not (shutil.which("chromium") and shutil.which("chromedriver")):
        pytest.skip("install chromium and chromium-driver")
    from support import chromium

    with chromium() as driver:
        yield driver
