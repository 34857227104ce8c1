"""The record of the VMs that `mode=vms` has started, from which runs take their addresses and their token."""

import hashlib
import os
import secrets
import socket
from dataclasses import asdict, dataclass, field
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from waa_rl.envs.addresses import Vm, server_address
from waa_rl.errors import UserError
from waa_rl.files import check_format, read_json, write_json

FORMAT = 1
TOKEN_VARIABLE = "WAA_RL_SCORER_TOKEN"


def record_path() -> Path:
    default = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "waa_rl/vms.json"
    return Path(os.environ.get("WAA_RL_VMS") or default).expanduser().absolute()


def owner() -> str:
    """Marks our containers, and tells them from those of other users. It outlasts the loss of the record."""
    return hashlib.sha256(f"{socket.gethostname()} {record_path()}".encode()).hexdigest()[:8]


@dataclass(frozen=True)
class StartedVm:
    name: str
    """The name of its container."""
    ssh: str | None
    engine: str
    port: int
    """The guest server's port on the host's loopback. The scorer and the viewer have the next two."""

    @property
    def vm(self) -> Vm:
        guest, scorer = (f"http://127.0.0.1:{port}" for port in (self.port, self.port + 1))
        return Vm(server_url=guest, evaluate_url=scorer, ssh=self.ssh)


@dataclass
class Started:
    token: str = field(default_factory=lambda: secrets.token_hex(16), repr=False)
    ssh_options: list[str] = field(default_factory=list)
    vms: list[StartedVm] = field(default_factory=list)

    @classmethod
    def read(cls) -> "Started":
        path = record_path()
        if not path.exists():
            return cls()
        stored = read_json(path)
        check_format(stored.get("format") if isinstance(stored, dict) else None, FORMAT, path)
        try:
            return TypeAdapter(cls).validate_python(stored)
        except ValidationError:
            raise UserError(f"{path} is damaged. Delete it, and run mode=vms vms.action=down.") from None

    def write(self) -> None:
        """With no VM left the record goes, so that the next ones get a new token."""
        path = record_path()
        if not self.vms:
            path.unlink(missing_ok=True)
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        umask = os.umask(0o077)  # The token lets its holder run anything in the VMs and their containers.
        try:
            write_json(path, {"format": FORMAT, **asdict(self)})
        finally:
            os.umask(umask)


def token_for(vm: Vm) -> str | None:
    started = Started.read()
    ours = {server_address(one.vm, one.vm.evaluate_url) for one in started.vms}
    return started.token if server_address(vm, vm.evaluate_url) in ours else os.environ.get(TOKEN_VARIABLE)
