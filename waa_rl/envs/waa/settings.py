"""The settings of `env=waa`."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar, Literal

from waa_rl import ssh
from waa_rl.envs.addresses import AddressedEnv, Vm
from waa_rl.envs.waa.from_template import WindowsLibrary
from waa_rl.settings import Auto, Count, NonNegative, Operational, Positive, Sources

_BLOCKING = ("LogonUI.exe", "Windows Default Lock Screen", "*Document Recovery*", "Sign in to *")


@dataclass(frozen=True, kw_only=True)
class WaaSettings(AddressedEnv):
    leaks: ClassVar[bool] = True
    scarce: ClassVar[bool] = True

    stuck_after: Count = 4
    vms: Operational[Auto[list[Vm]]] = field(default_factory=list)
    task_dir: Operational[str | None] = None
    templates: Operational[Sources | None] = None
    apps: Operational[str | None] = None
    include_infeasible: bool = False
    pause_seconds: Operational[NonNegative | None] = None
    quiet_seconds: Operational[NonNegative] = 0.5
    blank_seconds: Operational[NonNegative] = 5.0
    flush_seconds: Operational[NonNegative] = 12.0
    request_timeout: Operational[Positive] = 30.0
    scorer_timeout: Operational[Positive] = 240.0
    cleanup: Operational[list[Literal["close_all", "clear_task_files"]]] = field(
        default_factory=lambda: ["close_all", "clear_task_files"]
    )
    spared_windows: Operational[list[str]] = field(default_factory=list)
    spared_files: Operational[list[str]] = field(default_factory=list)
    blocking_windows: Operational[list[str]] = field(default_factory=lambda: list(_BLOCKING))
    reboot_command: Operational[str | None] = None
    restore_command: Operational[str | None] = None
    command_timeout: Operational[Positive] = 900.0
    ssh_options: Operational[list[str]] = field(default_factory=list)

    @cached_property
    def library(self) -> WindowsLibrary | None:
        """Read once, so that editing a file does not change a run that has begun."""
        return None if self.templates is None else WindowsLibrary(self.templates, self.apps)

    def __post_init__(self) -> None:
        super().__post_init__()
        ssh.check_options("env.ssh_options", self.ssh_options)
