"""Finding the engine, and starting it where it can reach nothing but loopback."""

import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest
from support import ROOT

PYTHON = Path(os.environ.get("VAGEN_PYTHON") or ROOT / ".venv-verl/bin/python")
needs_verl = pytest.mark.skipif(not PYTHON.exists(), reason="run `make verl-env`, or set VAGEN_PYTHON")
needs_vagen = pytest.mark.skipif(not (os.environ.get("VAGEN_ROOT") and PYTHON.exists()), reason="set VAGEN_ROOT")


@contextmanager
def loopback_only():
    """A network namespace with only `lo`. Yields the words that run a command inside it."""
    user = [] if os.geteuid() == 0 else ["--user"]
    script = "ip link set lo up && echo ready && read"
    create = ["unshare", "--net", *(["--map-root-user"] if user else []), "bash", "-c", script]
    with subprocess.Popen(create, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as holder:
        assert holder.stdout.readline() == "ready\n", "these tests need unshare, nsenter and ip"
        yield ["nsenter", f"--target={holder.pid}", "--net", *user, *(["--preserve-credentials"] if user else [])]


def alive(processes):
    return [process for process in processes if process.is_running() and process.status() != "zombie"]
