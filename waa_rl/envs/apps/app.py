"""What an application's file says."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from waa_rl.envs.state.files import State
from waa_rl.envs.templates.documents import read_files
from waa_rl.envs.templates.source import Node

ANY_GEOMETRY = dict.fromkeys(("x", "y", "width", "height"), 0)
FOLDERS = "/"
"""The ending that stands for folders in `App.opens`. An application that has it is a file manager."""


@dataclass(frozen=True)
class SettingsFacts:
    noise: list[str] = field(default_factory=list)
    only: list[str] | None = None
    """The keys that are settings, for a file in which the application also keeps other records."""
    installed_defaults: str | None = None
    """Names a source of default values among the installed files."""
    defaults: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class NoiseFacts:
    """What an application changes by itself, as patterns."""

    paths: list[str] = field(default_factory=list)
    settings: dict[str, SettingsFacts] = field(default_factory=dict)
    keys: dict[str, list[str]] = field(default_factory=dict)
    """By path, for files other than settings, such as the table of sessions in a database."""


@dataclass(frozen=True)
class Service:
    command: tuple[str, ...]
    port: int


@dataclass(frozen=True)
class OnWindows:
    command: tuple[str, ...] = ()
    """If it is empty, Windows starts the program that it associates with what is opened."""
    registry: tuple[str, ...] = ()
    """Keys below HKEY_CURRENT_USER, with forward slashes."""
    appdata: tuple[str, ...] = ()
    """Folders below AppData."""


@dataclass(frozen=True)
class App:
    name: str
    file: Path
    title: str
    command: tuple[str, ...] = ()
    """It is empty for an application that runs only on Windows."""
    blank: tuple[str, ...] = ()
    """The arguments to start it with when a task opens no file."""
    variables: Mapping[str, str] = field(default_factory=dict)
    packages: Mapping[str, str | None] = field(default_factory=dict)
    """Debian's packages. One may have a glob under /usr, by which any distribution shows that it is installed."""
    opens: Mapping[str, str | None] = field(default_factory=dict)
    """The endings that the file manager hands it. One that has no MIME type gets a type of its own."""
    mounts: tuple[Path, ...] = ()
    services: tuple[Service, ...] = ()
    profile: Node | None = None
    key_seconds: float = 0.0
    """How long to pause after each key, for an application that drops fast keys."""
    crash_pages: tuple[str, ...] = ()
    """The texts that it shows when one of its pages has crashed but the application still runs."""
    noise: NoiseFacts = field(default_factory=NoiseFacts)
    learns_noise: bool = True
    windows: OnWindows | None = None
    mark: tuple[str, ...] = ()
    """The texts of a user's file. They enter its templates' fingerprints, as an edit changes the tasks."""

    def profile_files(self, geometry: Mapping[str, int]) -> State:
        """`geometry` has the window's x, y, width and height."""
        if self.profile is None:
            return {}
        values = {**self.profile.params, **{name: str(value) for name, value in geometry.items()}}
        return read_files(self.profile.given(values), windows=False)

    def takes(self, path: str) -> bool:
        return path.lower().endswith(tuple(self.opens))


def opener_of(path: str, apps: Sequence[App]) -> App:
    """The first of a task's applications that takes the path's ending, or else the first of all."""
    return next((app for app in apps if app.takes(path)), apps[0])
