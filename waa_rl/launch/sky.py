"""`launch=sky`: the job on a machine that the user's own `sky` command rents."""

import os
import re
import shlex
import shutil
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from waa_rl.config.schema import Config, HardwareConfig
from waa_rl.errors import UserError
from waa_rl.files import write_atomic
from waa_rl.launch.bundle import Bundle, job_arguments
from waa_rl.launch.host import SCRIPTS, Host, Status
from waa_rl.launch.over_ssh import OverSsh
from waa_rl.tracking.checkpoint_files import checkpoints

_FOLDER = "waa_rl/job"
_BUCKET = "/waa_rl_results"
_GPU_IMAGES = {"aws": "skypilot:custom-gpu-ubuntu-cuda13", "azure": "skypilot:custom-gpu-ubuntu-v2"}
_STORES = {"aws": "s3", "azure": "azure"}
_V100 = re.compile(r"aws/p3(dn)?\..*|azure/Standard_N(C\d+r?s_v3|D40rs_v2)", re.IGNORECASE)
_IGNORE_FILES = (".git", ".gitignore", ".skyignore")
_NOT_FINISHED = 101  # of `sky logs --status`; also 0 succeeded, 100 failed, 103 cancelled
_HAS_A_JOB = (0, 100, _NOT_FINISHED, 103)


def check_instances(hardware: HardwareConfig) -> None:
    if not hardware.instances:
        raise UserError("hardware.instances=[] names no machine to rent. Write it like [aws/g5.xlarge].")
    for instance in hardware.instances:
        if not re.fullmatch(r"(aws|azure)/[\w.-]+", instance):
            raise UserError(f"hardware.instances holds {instance}. Write each as aws/TYPE or azure/TYPE.")
        if _V100.fullmatch(instance):
            raise UserError(f"hardware.instances holds {instance}, a retired V100 type. Use aws/g5.xlarge or newer.")


def _mounts(place: str, source: Path, above: tuple[Path, ...] = ()) -> Iterator[tuple[str, Path]]:
    """SkyPilot copies a link as a link, and leaves out what git ignores. A folder with either goes piece by piece.

    Every file of a model in the hub cache is a link.
    """
    if not source.exists() or (real := source.resolve()) in above:
        raise UserError(f"launch=sky cannot copy {source}: it is a link to nothing, or to a folder above. Remove it.")
    if real.is_dir() and any(path.is_symlink() or path.name in _IGNORE_FILES for path in real.rglob("*")):
        for path in sorted(real.iterdir()):
            if path.name not in (*_IGNORE_FILES, "__pycache__"):
                yield from _mounts(f"{place}/{path.name}", path, (*above, real))
    else:
        yield place, real


def task(config: Config, run: Path, name: str, bundle: Bundle) -> dict[str, Any]:
    launch, machines = config.launch, []
    for cloud, _, kind in (instance.partition("/") for instance in config.hardware.instances):
        image = {"image_id": _GPU_IMAGES[cloud]} if config.hardware.gpus else {}
        machines.append({"infra": cloud, "instance_type": kind, **image})
    folders = dict(mount for place, source in bundle.inputs.items() for mount in _mounts(place, source))
    folders |= {"run": run} if checkpoints(run) else {}
    folders |= {path.name: path for path in sorted(bundle.folder.iterdir())}
    bucket = {
        "name": launch.bucket or name,
        "store": _STORES[machines[0]["infra"]],
        "mode": "MOUNT",
        "persistent": True,
    }
    job = [
        "bash",
        f"{SCRIPTS}/rented.sh",
        f"{_BUCKET}/{name}",
        f"{launch.max_hours * 3600:.0f}",
        *job_arguments(config),
    ]
    script = [
        "set -e",
        f"cd ~/{_FOLDER}",
        f"mkdir -p {_BUCKET}/{name}",
        f"bash {SCRIPTS}/control.sh . start {shlex.join(job)} </dev/null",
        f"bash {SCRIPTS}/control.sh . follow 0",
        'exit "$(cat exit)"',
    ]
    # Waiting for jobs alone: a forgotten ssh session must not keep the machine.
    autostop = {"idle_minutes": launch.idle_minutes, "down": launch.down, "wait_for": "jobs"}
    return {
        "name": name,
        "resources": {"ordered": machines, "disk_size": launch.disk_gb, "autostop": autostop},
        "file_mounts": {f"~/{_FOLDER}/{place}": str(path.absolute()) for place, path in folders.items()}
        | {_BUCKET: bucket},
        "secrets": dict.fromkeys(bundle.variables),
        "run": "\n".join(script) + "\n",
    }


class _Dumper(yaml.SafeDumper):
    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, "|" if "\n" in value else style)


class OnSky(OverSsh):
    def _host(self) -> Host:
        # SkyPilot adds the cluster's name to ssh's config, with its key and its own rule for host keys.
        return Host(self.name, self.config.launch.ssh_options, _FOLDER, check_key=False)

    def _launch(self, bundle: Bundle) -> list[str]:
        """Writes the task. A secret is only named, and `sky` takes it from the environment."""
        path = self.run / "launch" / "sky.yaml"
        write_atomic(path, yaml.dump(task(self.config, self.run, self.name, bundle), Dumper=_Dumper, sort_keys=False))
        secrets = [word for name in bundle.variables for word in ("--secret", name)]
        return ["launch", "--yes", "--detach-run", "--cluster", self.name, *secrets, str(path)]

    def describe(self, bundle: Bundle) -> str:
        command, path = shlex.join(["sky", *self._launch(bundle)]), self.run / "launch" / "sky.yaml"
        return f"\n{path}\n{path.read_text()}\nIt is started with: {command}"

    def _sky(self, *arguments: str, **options: Any) -> int:
        if not shutil.which("sky"):
            raise UserError(
                "launch=sky needs SkyPilot's `sky` command. Install it apart from this environment, as their "
                "requirements clash: pipx install 'skypilot[aws,azure]'. Then run `sky check`."
            )
        return subprocess.run(["sky", *arguments], stdin=subprocess.DEVNULL, **options).returncode

    def _job_state(self) -> int:
        return self._sky("logs", "--status", self.name, capture_output=True)

    def status(self) -> Status | None:
        code = self._job_state()
        try:
            return self.host.status() if code in _HAS_A_JOB else None
        except UserError:
            if code == _NOT_FINISHED:
                raise
            return None  # torn down, before sky's own records have caught up

    def start(self, bundle: Bundle, before: Status | None) -> None:
        if before:  # the task copies this machine's run over the one there
            self.host.fetch(self.run)
        if code := self._sky(*self._launch(bundle), env=os.environ | bundle.variables):
            raise UserError(f"sky launch failed with exit code {code}; see above. `sky status` shows what is still up.")
        while not self.host.status().running and self._job_state() == _NOT_FINISHED:
            time.sleep(2)  # sky has only queued it

    def release(self) -> None:
        if self.config.launch.down and self._sky("down", "--yes", self.name):
            raise UserError(f"The results are here, but the machine may still be up. Run `sky down {self.name}`.")
