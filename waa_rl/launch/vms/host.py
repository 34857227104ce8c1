"""The machine on which containers run, and its container engine."""

import shlex
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass

from waa_rl import ssh
from waa_rl.errors import UserError

_SSH_FAILED, _NOT_FOUND = 255, 127
_SECONDS = 300


@dataclass(frozen=True)
class Host:
    target: str | None
    """The SSH host, or None for this machine."""
    engine: str
    ssh_options: Sequence[str]

    def __str__(self) -> str:
        return self.target or "this machine"

    def attempt(self, *command: str, given: bytes = b"") -> subprocess.CompletedProcess[bytes]:
        """Run a command there. Its failure is the caller's to judge, but not that of ssh."""
        program = ["sh", "-c"]
        if self.target:
            options, destination = ssh.command(self.target, self.ssh_options)
            program = [*options, destination]
        try:
            done = subprocess.run([*program, shlex.join(command)], input=given, capture_output=True, timeout=_SECONDS)
        except subprocess.TimeoutExpired:
            raise UserError(f"`{' '.join(command[:2])}` on {self} did not end in {_SECONDS} s. Try again.") from None
        if self.target and done.returncode == _SSH_FAILED:
            raise UserError(f"vms.ssh: {ssh.explain(self.target, done.stderr.decode(errors='replace'))}.")
        return done

    def run(self, *command: str, given: bytes = b"") -> str:
        done = self.attempt(*command, given=given)
        if not done.returncode:
            return done.stdout.decode(errors="replace").strip()
        said = done.stderr.decode(errors="replace").strip()[-500:]
        if command[0] == self.engine and done.returncode == _NOT_FOUND:
            raise UserError(f"There is no {self.engine} on {self}. Install Docker, or set vms.engine or vms.ssh.")
        if "docker.sock" in said or "Docker daemon" in said:
            raise UserError(f"Docker does not answer on {self} ({said}). Start it, and join the group `docker`.")
        raise UserError(f"`{' '.join(command[:2])}` failed on {self}: {said}")

    def succeeds(self, *command: str) -> bool:
        return not self.attempt(*command).returncode

    def listening_ports(self) -> set[int]:
        tables = self.attempt("cat", "/proc/net/tcp", "/proc/net/tcp6").stdout.decode()
        rows, listening = (line.split() for line in tables.splitlines()), "0A"
        return {int(row[1].rpartition(":")[2], 16) for row in rows if row[3] == listening}
