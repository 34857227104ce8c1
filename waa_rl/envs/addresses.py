"""The addresses of each VM's two servers, which `env=waa` connects to and `mode=serve` listens on."""

import ipaddress
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from waa_rl import ssh
from waa_rl.envs.base import Env
from waa_rl.errors import UserError
from waa_rl.settings import Operational, Settings


@dataclass(frozen=True, kw_only=True)
class Vm(Settings):
    server_url: str
    evaluate_url: str
    ssh: str | None = None
    """The SSH host through which the two URLs are reached."""
    reboot_command: str | None = None
    restore_command: str | None = None

    def __str__(self) -> str:
        return without_login(self.server_url) + (f" on {self.ssh}" if self.ssh else "")


def endpoint(url: str) -> tuple[str, int]:
    """Return the URL's host and port. The usual names for this machine all become 127.0.0.1."""
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.query or parts.fragment:
        raise ValueError(url)
    host = "127.0.0.1" if parts.hostname in ("localhost", "::1", "0.0.0.0") else parts.hostname
    return host, parts.port if parts.port is not None else {"http": 80, "https": 443}[parts.scheme]


def server_address(vm: Vm, url: str) -> str:
    """Identify a server by its host, port and SSH host, whichever user logs in."""
    return "{}:{}".format(*endpoint(url)) + (f" on {vm.ssh.rpartition('@')[2]}" if vm.ssh else "")


def vms_override(vms: Iterable[Mapping[str, str]]) -> str:
    """Return the command-line override of `env.vms` for these `server_url`s and `evaluate_url`s."""
    entries = ('{{server_url:"{server_url}",evaluate_url:"{evaluate_url}"}}'.format(**vm) for vm in vms)
    return f"env.vms=[{','.join(entries)}]"


def without_login(text: str) -> str:
    return re.sub(r"(?<=://)[^/\s]*@", "", text)


def is_loopback(url: str) -> bool:
    try:
        return ipaddress.ip_address(endpoint(url)[0]).is_loopback
    except ValueError:
        return False


@dataclass(frozen=True, kw_only=True)
class AddressedEnv(Env):
    server_url: Operational[str] = "http://localhost:5000"
    evaluate_url: Operational[str] = "http://localhost:5001"
    vms: Operational[list[Vm]] = field(default_factory=list)

    def all_vms(self) -> list[Vm]:
        return self.vms or [Vm(server_url=self.server_url, evaluate_url=self.evaluate_url)]

    def __post_init__(self) -> None:
        seen: dict[str, str] = {}
        for index, vm in enumerate(self.all_vms()):
            if vm.ssh is not None:
                ssh.split_target(f"env.vms[{index}].ssh", vm.ssh)
            for name, url in (("server_url", vm.server_url), ("evaluate_url", vm.evaluate_url)):
                key = f"env.vms[{index}].{name}" if self.vms else f"env.{name}"
                try:
                    address = server_address(vm, url)
                except ValueError:
                    raise UserError(f"{key}={url} is not a URL. Write it like http://localhost:5000.") from None
                if endpoint(url)[1] and seen.setdefault(address, key) != key:
                    raise UserError(
                        f"{key}={url} is the same server as {seen[address]}. "
                        "Each VM needs a guest server and a scorer of its own, at separate addresses."
                    )
