"""Where the two servers of each VM are: what `env=waa` connects to, and what `mode=serve` listens on."""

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
    """A host from which the two URLs are reached."""
    reboot_command: str | None = None
    restore_command: str | None = None


def endpoint(url: str) -> tuple[str, int]:
    """Host and port, spelled the same way for every name of this machine's own address."""
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.query or parts.fragment:
        raise ValueError(url)
    host = "127.0.0.1" if parts.hostname in ("localhost", "::1", "0.0.0.0") else parts.hostname
    return host, parts.port if parts.port is not None else {"http": 80, "https": 443}[parts.scheme]


def place(vm: Vm, url: str) -> str:
    """Equal for the same server, whoever logs in to its host."""
    return "{}:{}".format(*endpoint(url)) + (f" on {vm.ssh.rpartition('@')[2]}" if vm.ssh else "")


def vms_override(vms: Iterable[Mapping[str, str]]) -> str:
    """The command-line setting for VMs at these `server_url`s and `evaluate_url`s."""
    entries = ('{{server_url:"{server_url}",evaluate_url:"{evaluate_url}"}}'.format(**vm) for vm in vms)
    return f"env.vms=[{','.join(entries)}]"


def without_login(text: str) -> str:
    """With the user and password taken out of every URL in it."""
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
                    address = place(vm, url)
                except ValueError:
                    raise UserError(f"{key}={url} is not a URL. Write it like http://localhost:5000.") from None
                if endpoint(url)[1] and seen.setdefault(address, key) != key:
                    raise UserError(
                        f"{key}={url} is the same server as {seen[address]}. "
                        "Each VM needs a guest server and a scorer of its own, at separate addresses."
                    )
