"""Which applications an episode has, and how they are started in its sandbox."""

from collections.abc import Iterable, Mapping, Sequence

from waa_rl.envs.apps import App
from waa_rl.envs.apps.app import FOLDERS, opener_of
from waa_rl.envs.linux.host import is_installed
from waa_rl.envs.linux.sandbox import HOME, INSIDE, Sandbox


def offered_apps(catalogue: Mapping[str, App], own: Sequence[str]) -> list[App]:
    """A task's own applications and, for a file manager, all others that are installed and open files."""
    manages_files = any(FOLDERS in catalogue[name].opens for name in own)
    # Starting a missing one would look like a crash.
    return [app for app in catalogue.values() if app.name in own or (manages_files and app.opens and is_installed(app))]


def needed_apps(catalogue: Mapping[str, App], own: Sequence[str], files: Iterable[str]) -> list[App]:
    """A task's own applications and, for a file manager, those that a double click on its files starts."""
    paths = files if any(FOLDERS in catalogue[name].opens for name in own) else ()
    takers = ([app.name for app in catalogue.values() if app.takes(path)] for path in paths)
    openers = {names[-1] for names in takers if names}  # The user's own come last, and win.
    return [app for app in catalogue.values() if app.name in own or app.name in openers]


def _with_variables(app: App, command: Sequence[str]) -> list[str]:
    variables = [f"{name}={value}" for name, value in app.variables.items()]
    return ["env", *variables, *command] if variables else list(command)


def launch_command(app: App) -> list[str]:
    return ["sh", f"{INSIDE}/launch.sh", app.name, *_with_variables(app, app.command)]


async def start_apps(sandbox: Sandbox, apps: Sequence[App], opened: Sequence[str], limit: float) -> None:
    arguments: dict[str, list[str]] = {app.name: [] for app in apps}
    for path in opened:
        arguments[opener_of(path, apps).name].append(f"{HOME}/{path}")
    commands = [[*launch_command(app), *(arguments[app.name] or app.blank)] for app in apps]
    services = {one.port: _with_variables(app, one.command) for app in apps for one in app.services}
    await sandbox.call("start", commands=commands[::-1], services=list(services.items()), limit=limit)
