"""Whether a host can run more VMs. Each refusal names its fix."""

import re
from pathlib import Path, PurePosixPath

from waa_rl.config.schema import VmsConfig
from waa_rl.errors import UserError
from waa_rl.launch.vms.host import Host

_GUIDE = "docs/guide/2-connect-a-vm.md"
_IN_A_CHECKOUT = "src/win-arena-container/vm/storage"
_DISKS = "data.qcow2", "data.img"  # The container takes the first that it finds.
_SPARE_MEMORY_GIB = 1  # for QEMU itself and the scorer
_WRITES_GIB = 4  # what Windows writes while it boots and during one episode
_KIB_IN_GIB = 2**20


def prepared_disk(host: Host, storage: str | None) -> PurePosixPath:
    """Find the disk in WAA's storage folder, or in the checkout that holds that folder."""
    if not storage:
        raise UserError(f"Set vms.storage to your WAA checkout on {host}, in which Windows is prepared ({_GUIDE}).")
    # Over SSH a relative path starts at the home folder, which this machine does not know.
    given = PurePosixPath(storage.removeprefix("~/") if host.target else Path(storage).expanduser())
    for disk in (folder / name for folder in (given / _IN_A_CHECKOUT, given) for name in _DISKS):
        if host.succeeds("test", "-s", str(disk)):
            break
    else:
        raise UserError(f"vms.storage={storage} holds no data.img on {host}. Prepare Windows first ({_GUIDE}).")
    if not host.succeeds("test", "-e", str(disk.with_name("windows.boot"))):
        raise UserError(f"{disk.parent} has no windows.boot, so preparing Windows has not ended. Finish it ({_GUIDE}).")
    folder = host.run("realpath", "--", str(disk.parent))
    if ":" in folder:
        raise UserError(f"A container cannot mount {folder}, because of its colon. Rename that folder.")
    return PurePosixPath(folder, disk.name)


def check_host(host: Host, settings: VmsConfig, count: int) -> None:
    """`count` is the number of VMs that are still to be started."""
    where = "{{.Store.GraphRoot}}" if host.engine == "podman" else "{{.DockerRootDir}}"
    root = host.run(host.engine, "info", "--format", where)
    if not host.succeeds(host.engine, "image", "inspect", "--", settings.image):
        raise UserError(f"There is no image {settings.image} on {host}. Build it ({_GUIDE}), or set vms.image.")
    if settings.kvm and not host.succeeds("test", "-c", "/dev/kvm"):
        raise UserError(
            f"There is no /dev/kvm on {host}. Turn virtualisation on in its firmware, or name a host that has it in "
            f"vms.ssh. Most cloud machines have none; {_GUIDE} lists some that do."
        )
    free_memory = int(re.findall(r"MemAvailable: *(\d+)", host.run("cat", "/proc/meminfo"))[0]) / _KIB_IN_GIB
    _check_room(host, "memory", free_memory, count, settings.memory_gib + _SPARE_MEMORY_GIB)
    free_disk = int(host.run("df", "--output=avail", "-k", root).split()[-1]) / _KIB_IN_GIB
    _check_room(host, f"disk in {root}", free_disk, count, settings.memory_gib + _WRITES_GIB)


def _check_room(host: Host, what: str, free: float, count: int, each: float) -> None:
    if free < count * each:
        raise UserError(
            f"{count} more VM(s) need {count * each:g} GiB of {what}, and {host} has {free:.1f} free, enough for "
            f"{int(free // each)}. Free some, or lower vms.count or vms.memory_gib."
        )
