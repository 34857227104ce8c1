"""The settings of `env=linux`."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Annotated, ClassVar

from annotated_types import Ge, Le

from waa_rl.actions.types import Size
from waa_rl.envs.apps import App, NoiseFacts, read_apps
from waa_rl.envs.linux.home import home_files, mounts_in_home
from waa_rl.envs.linux.known_noise import known_noise
from waa_rl.envs.linux.launching import needed_apps, offered_apps
from waa_rl.envs.linux.learning import learnt
from waa_rl.envs.linux.sandbox import HOME, Limits
from waa_rl.envs.state.files import State, with_folders
from waa_rl.envs.templates import TemplateEnv
from waa_rl.envs.templates.variant import Platform
from waa_rl.errors import UserError, suggest
from waa_rl.settings import Auto, Count, NonNegative, Operational, Positive, PositiveInt

_USUAL_MEMORY_MB, _USUAL_PIXELS, _BYTES_PER_PIXEL = 768, 1280 * 800, 96


@dataclass(frozen=True, kw_only=True)
class LinuxSettings(TemplateEnv):
    shipped: ClassVar[Path] = Path(__file__).with_name("templates")
    has_labels: ClassVar[bool] = True

    apps: Operational[str | None] = None
    stuck_after: Count = 4
    probe_seconds: Operational[Positive] = 0.5
    give_up_seconds: Operational[NonNegative] = 60.0
    desktops_: Operational[PositiveInt] = 4
    width: Auto[Annotated[int, Ge(640), Le(4096)]] = 1280
    height: Auto[Annotated[int, Ge(480), Le(4096)]] = 800
    window_shift: Annotated[float, Ge(0), Le(0.5)] = 0.2
    disk_mb: Operational[Annotated[int, Ge(32), Le(2**20)]] = 256
    memory_mb: Operational[Annotated[int, Ge(128), Le(2**20)] | None] = None
    max_processes: Operational[Annotated[int, Ge(32), Le(2**20)]] = 1024
    request_timeout: Operational[Positive] = 180.0

    def screen(self) -> Size:
        return self.width, self.height

    def limits(self) -> Limits:
        """A larger screen than the default needs more memory, as applications keep many pictures of their windows."""
        more_pixels = max(0, self.width * self.height - _USUAL_PIXELS)
        memory_mb = self.memory_mb or _USUAL_MEMORY_MB + (_BYTES_PER_PIXEL * more_pixels >> 20)
        return Limits(self.disk_mb, memory_mb, self.max_processes)

    @cached_property
    def applications(self) -> dict[str, App]:
        return {name: app for name, app in read_apps(self.apps).items() if app.command}

    def require_known(self, key: str, names: Sequence[str]) -> None:
        """`names` are the applications that the setting `key` gives. It must give one."""
        known = self.applications
        fix = f"Choose from {', '.join(known)}, or put NAME.yaml in a folder and name that in env.apps."
        if not names:
            raise UserError(f"{key} names no application. {fix}")
        for name in [name for name in names if name not in known]:
            raise UserError(f"{key}={name}: there is no such application.{suggest(name, known)} {fix}")

    def platform(self) -> Platform:
        return Platform(tuple(self.applications), HOME, for_apps=cache(self._platform_of))

    def _platform_of(self, own: tuple[str, ...], endings: frozenset[str]) -> Platform:
        apps = offered_apps(self.applications, own)
        lessons = [learnt(app, endings, self.limits()) for app in apps if app.learns_noise]
        made: State = {path: file for lesson in lessons for path, file in lesson.files.items()}
        # The window's place differs between episodes, but it is noise.
        files = with_folders(made | home_files((0, 0, *self.screen()), apps))
        facts = [app.noise for app in self.applications.values()] + [lesson.noise for lesson in lessons]
        noise = known_noise([*facts, NoiseFacts(mounts_in_home(apps))])
        marks = {app.name: app.mark for app in apps}
        return Platform(tuple(self.applications), HOME, files=files, noise=noise, marks=marks)

    @cached_property
    def needed_apps(self) -> list[App]:
        """Those that the chosen tasks can start."""
        tasks, templates = self.local_tasks(), self.library.templates
        chosen = (templates[task.id] for task in tasks.train + tasks.held_out)
        needed = {app.name for one in chosen for app in needed_apps(self.applications, one.apps, one.first_paths)}
        return [self.applications[name] for name in sorted(needed)]
