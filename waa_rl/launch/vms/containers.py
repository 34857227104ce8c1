"""WAA's container, set up so that its VM can be saved and restored and never writes to the prepared disk."""

import io
import tarfile
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from waa_rl.config.schema import VmsConfig
from waa_rl.envs import waa
from waa_rl.envs.waa.started import StartedVm, owner
from waa_rl.launch.vms.host import Host

PORTS = 5000, 5050, 8006
"""Those of the guest server, the scorer and the viewer, inside the container."""

_LABEL = "waa_rl.owner"
_LOG_LINES = 15


class State(NamedTuple):
    is_running: bool
    restarts: int


def ours(host: Host) -> list[str]:
    """The names of the containers that we have started there, whether or not they run."""
    return host.run(host.engine, "ps", "--all", f"--filter=label={_LABEL}={owner()}", "--format={{.Names}}").split()


def create(host: Host, vm: StartedVm, settings: VmsConfig, disk: PurePosixPath) -> None:
    variables = {
        "RAM_SIZE": f"{round(settings.memory_gib * 1024)}M",
        "CPU_CORES": settings.cores,
        "KVM": "Y" if settings.kvm else "N",
        "HOST_PORTS": PORTS[1],  # The container forwards its other ports to Windows.
        # With the image's own choices for these three, QEMU refuses to save the VM's memory.
        "HV": "N",
        "CPU_MODEL": "host" if settings.kvm else "max",
        "CPU_FLAGS": "-invtsc",
        # Writes go to a throwaway file in /var/tmp, and QEMU outlives a Windows that an agent shuts down.
        "ARGUMENTS": "-qmp unix:/waa_rl/qmp,server,nowait -snapshot -no-shutdown",
    }
    volumes = f"{disk.parent}:/golden:ro", "/storage", f"{disk}:/storage/{disk.name}:ro", "/var/tmp"
    options = [
        f"--name={vm.name}",
        f"--label={_LABEL}={owner()}",
        *("--restart=unless-stopped", "--stop-timeout=0", "--pull=never", "--cap-add=NET_ADMIN"),
        *(f"--device={device}" for device in ("/dev/net/tun", *["/dev/kvm"] * settings.kvm)),
        *(f"--publish=127.0.0.1:{vm.port + number}:{port}" for number, port in enumerate(PORTS)),
        *(f"--volume={volume}" for volume in volumes),
        *(f"--env={name}={value}" for name, value in variables.items()),
    ]
    host.run(host.engine, "create", *options, "--entrypoint=/bin/bash", "--", settings.image, "/waa_rl/start.sh")


def start(host: Host, name: str, token: str) -> None:
    """Our files go in as an archive on the standard input, so the token is on no command line."""
    files = {
        "start.sh": Path(__file__).with_name("start.sh").read_bytes(),
        "scorer.py": Path(waa.__file__).with_name("scorer.py").read_bytes(),
        "token": token.encode(),
    }
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for file, data in files.items():
            entry = tarfile.TarInfo(f"waa_rl/{file}")
            entry.size, entry.mode = len(data), 0o600
            archive.addfile(entry, io.BytesIO(data))
    host.run(host.engine, "cp", "-", f"{name}:/", given=packed.getvalue())
    host.run(host.engine, "start", name)


def state_of(host: Host, name: str) -> State:
    status, restarts = host.run(host.engine, "inspect", "--format={{.State.Status}} {{.RestartCount}}", name).split()
    return State(status == "running", int(restarts))


def last_output(host: Host, name: str) -> str:
    done = host.attempt(host.engine, "logs", f"--tail={_LOG_LINES}", name)
    return (done.stdout + done.stderr).decode(errors="replace").strip()


def remove(host: Host, name: str) -> None:
    host.run(host.engine, "rm", "--force", "--volumes", name)
