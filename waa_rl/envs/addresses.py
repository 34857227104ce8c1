"""Where the two servers of each VM are: what `env=waa` connects to, and what `mode=serve` listens on."""

import ipaddress
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from waa_rl.envs.base import Env
from waa_rl.errors import UserError
from waa_rl.settings import Operational, Settings


@dataclass(frozen=True, kw_only=True)
class Vm(Settings):
    server_url: str
    evaluate_url: str
    reboot_command: str | None = None
    restore_command: str | None = None


def endpoint(url: str) -> tuple[str, int]:
    """Host and port, spelled the same way for every name of this machine's own address."""
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.query or parts.fragment:
        raise ValueError(url)
    host = "127.0.0.1" if parts.hostname in ("localhost", "::1", "0.0.0.0") else parts.hostname
    return host, parts.port if parts.port is not None else {"http": 80, "https": 443}[parts.scheme]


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
        seen: dict[tuple[str, int], str] = {}
        for index, vm in enumerate(self.all_vms()):
            for name, url in (("server_url", vm.server_url), ("evaluate_url", vm.evaluate_url)):
                key = f"env.vms[{index}].{name}" if self.vms else f"env.{name}"
                try:
                    address = endpoint(url)
                except ValueError:
                    raise UserError(f"{key}={url} is not a URL. Write it like http://localhost:5000.") from None
                if address[1] and seen.setdefault(address, key) != key:
                    raise UserError(
                        f"{key}={url} is the same server as {seen[address]}. "
                        "Each VM needs a guest server and a scorer of its own, at separate addresses."
                    )
