"""Checks that this machine can run the sandboxes, and names the command that fixes it if it cannot."""

import shutil
import subprocess
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from waa_rl.envs.apps import App
from waa_rl.envs.linux.sandbox import FROM_HOST, HIDDEN, HOME, isolation
from waa_rl.errors import UserError

DESKTOP_PACKAGES = {
    "xvfb": "bin/Xvfb",
    "openbox": "bin/openbox",
    "dbus": "bin/dbus-daemon",
    "at-spi2-core": "share/dbus-1/accessibility-services/org.a11y.atspi.Registry.service",
    "gir1.2-atspi-2.0": "lib/*/girepository-1.0/Atspi-2.0.typelib",
    "python3-gi": "lib/python3/dist-packages/gi/__init__.py",
    "python3-xlib": "lib/python3/dist-packages/Xlib",
    "adwaita-icon-theme": "share/icons/Adwaita/index.theme",
    "librsvg2-common": "lib/*/gdk-pixbuf-2.0/*/loaders/*svg.so",
    "fonts-dejavu-core": "share/fonts/truetype/dejavu/DejaVuSans.ttf",
}
"""The packages that every desktop needs, in the format of `App.packages`."""

_SANDBOX_PACKAGE = "bubblewrap"
_USR = Path("/usr")
_DPKG = Path("/var/lib/dpkg/info")
_SYSCTL = Path("/proc/sys")
_SWITCHES = {  # the value that forbids user namespaces, and one that allows them
    "kernel.apparmor_restrict_unprivileged_userns": ("1", "0"),
    "kernel.unprivileged_userns_clone": ("0", "1"),
    "user.max_user_namespaces": ("0", "15000"),
}
_IN_DOCKER = (
    "In Docker, start the container with: docker run --security-opt seccomp=unconfined "
    "--security-opt apparmor=unconfined --security-opt systempaths=unconfined"
)


def _has(package: str, file: str | None) -> bool:
    """On a system without Debian's records, a package with no file to look for counts as installed."""
    if file:
        return any(_USR.glob(file))
    return not _DPKG.is_dir() or (_DPKG / f"{package}.list").exists() or any(_DPKG.glob(f"{package}:*.list"))


def _lacking(packages: Mapping[str, str | None]) -> list[str]:
    return [name for name, file in packages.items() if not _has(name, file)]


def _packages(apps: Iterable[App]) -> dict[str, str | None]:
    return DESKTOP_PACKAGES | {name: file for app in apps for name, file in app.packages.items()}


def packages_for(apps: Iterable[App]) -> list[str]:
    return [_SANDBOX_PACKAGE, *_packages(apps)]


def is_installed(app: App) -> bool:
    return not (_lacking(app.packages) or _problem_with(app))


def _is_visible(path: Path, app: App) -> bool:
    is_system = any(map(path.is_relative_to, ("/usr", "/bin", "/sbin", *FROM_HOST)))
    return (is_system and not any(map(path.is_relative_to, HIDDEN))) or any(map(path.is_relative_to, app.mounts))


def _problem_with(app: App) -> str | None:
    """Say why one of its programs could not start in the sandbox."""
    if missing := [path for path in app.mounts if not path.exists()]:
        return f"it mounts {missing[0]}, which this machine lacks. Put it there, or take it out of `mounts`"
    for program, *_ in (app.command, *(service.command for service in app.services)):
        if program.startswith(f"{HOME}/") and not _is_visible(Path(program), app):
            continue  # It is in the episode's folder.
        found = shutil.which(program, path=app.variables.get("PATH", "/usr/bin:/bin"))
        if not found and (elsewhere := shutil.which(program)):
            return f"the sandbox does not look for {program} at {elsewhere}. Give that path, and list it in `mounts`"
        if not found:
            return f"there is no program {program}, or it is not executable. Install it, or give its whole path"
        if not Path(found).is_absolute():
            return f"{program} is relative. Begin it with $here, which is this file's folder"
        for path in (Path(found), Path(found).resolve()):
            if not _is_visible(path, app):
                return f"the sandbox cannot see {path}. List the folder that it is installed in under `mounts`"
    return None


def require_programs(apps: Sequence[App]) -> None:
    if sys.platform != "linux":
        raise UserError(f"env=linux needs Linux, and this is {sys.platform}. Run it on a Linux host, with launch=ssh.")
    missing = [] if shutil.which("bwrap") else [_SANDBOX_PACKAGE]
    missing += _lacking(_packages(apps))
    if missing:
        raise UserError(
            "env=linux needs programs that are not installed. On Debian, install them with: "
            f"sudo apt install --no-install-recommends {' '.join(missing)}"
        )
    for app in apps:
        if problem := _problem_with(app):
            raise UserError(f"{app.file}: {problem}.")


def require_sandbox() -> None:
    command = ["bwrap", *isolation(), "--size", "4096", "--tmpfs", "/tmp", "/bin/true"]
    trial = subprocess.run(command, capture_output=True, text=True, errors="replace", stdin=subprocess.DEVNULL)
    if trial.returncode:
        said = " ".join(trial.stderr.split()).rstrip(".")
        raise UserError(f"env=linux never runs without its sandbox, which this host refuses ({said}). {_remedy(said)}")


def _remedy(said: str) -> str:
    if "Unknown option" in said:
        return "It needs bubblewrap 0.8 or later. Put one on the PATH: conda install -c conda-forge bubblewrap"
    for name, (forbids, allows) in _SWITCHES.items():
        with suppress(OSError):  # this kernel has no such switch
            if (_SYSCTL / name.replace(".", "/")).read_text().strip() == forbids:
                return f"Allow user namespaces with: sudo sysctl -w {name}={allows}"
    return f"It needs user namespaces and a /proc of its own. {_IN_DOCKER}"
