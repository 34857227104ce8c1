"""A real sshd on loopback, with keys of its own."""

import getpass
import os
import shutil
import socket
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest
from support import wait_for

SSHD = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")
needs_sshd = pytest.mark.skipif(not (SSHD and shutil.which("rsync")), reason="install openssh-server and rsync")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@dataclass
class Sshd:
    folder: Path
    port: int
    process: subprocess.Popen

    @property
    def target(self):
        return f"{getpass.getuser()}@127.0.0.1:{self.port}"

    @property
    def options(self):
        return [f"IdentityFile={self.folder}/user", f"UserKnownHostsFile={self.folder}/known_hosts"]

    def override(self, key):
        return f"{key}={self.options}"

    def cut(self):
        """End every connection, as a network failure would."""
        sessions = [p for p in psutil.Process(self.process.pid).children(recursive=True) if "sshd" in p.name()]
        for session in sessions:
            session.kill()
        return len(sessions)


@contextmanager
def sshd(folder, **variables):
    """Its sessions have `variables` in their environment."""
    folder.mkdir()
    for name in ("host", "user"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / name], check=True)
    port = free_port()
    (folder / "known_hosts").write_text(f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}")
    own = {name: value for name, value in os.environ.items() if name.startswith(("WAA_RL_", "OMP_", "WANDB__"))}
    settings = {
        "ListenAddress": f"127.0.0.1:{port}",
        "HostKey": folder / "host",
        "AuthorizedKeysFile": folder / "user.pub",
        "PidFile": "none",
        "StrictModes": "no",
        "UsePAM": "no",
        "PasswordAuthentication": "no",
        "SetEnv": " ".join(f'"{name}={value}"' for name, value in (own | {"HOME": folder} | variables).items()),
    }
    (folder / "config").write_text("".join(f"{name} {value}\n" for name, value in settings.items()))
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)
    with subprocess.Popen([SSHD, "-D", "-f", folder / "config", "-E", folder / "log"]) as process:
        try:
            wait_for(lambda: (folder / "log").exists() and "listening" in (folder / "log").read_text(), seconds=30)
            yield Sshd(folder, port, process)
        finally:
            process.kill()
