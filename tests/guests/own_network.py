"""A network whose only interface is loopback, for servers that run whatever they are sent."""

import ctypes
import os
import socket
import subprocess
import time
from contextlib import contextmanager

import pytest

_NETWORK_NAMESPACE = 0x40000000


@contextmanager
def own_network():
    """It holds for this thread, and for the threads and processes that it starts."""
    libc, outer = ctypes.CDLL(None), os.open("/proc/thread-self/ns/net", os.O_RDONLY)
    try:
        if libc.unshare(_NETWORK_NAMESPACE):
            pytest.skip("only root can enter a network namespace; run pytest under `unshare --map-root-user --net`")
        subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
        yield
    finally:
        libc.setns(outer, _NETWORK_NAMESPACE)
        os.close(outer)


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def running(command, log, ready, **options):
    with log.open("a") as output, subprocess.Popen(command, stdout=output, stderr=output, **options) as process:
        try:
            deadline = time.monotonic() + 300
            while not ready():
                assert process.poll() is None and time.monotonic() < deadline, log.read_text(errors="replace")[-2000:]
                time.sleep(0.1)
            yield process
        finally:
            process.terminate()
