"""The settings of `env=linux`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, ClassVar

from annotated_types import Ge, Le

from waa_rl.actions.types import Size
from waa_rl.envs.linux.apps import APPS
from waa_rl.envs.linux.sandbox import HOME
from waa_rl.envs.templates import TemplateEnv
from waa_rl.settings import Count, NonNegative, Operational, Positive, PositiveInt


@dataclass(frozen=True, kw_only=True)
class LinuxSettings(TemplateEnv):
    apps: ClassVar[tuple[str, ...]] = tuple(APPS)
    shipped: ClassVar[Path] = Path(__file__).with_name("templates")
    home: ClassVar[str] = HOME
    has_labels: ClassVar[bool] = True

    stuck_after: Count = 4
    probe_seconds: Operational[Positive] = 0.5
    give_up_seconds: Operational[NonNegative] = 60.0
    desktops_: Operational[PositiveInt] = 4
    width: Annotated[int, Ge(640), Le(4096)] = 1280
    height: Annotated[int, Ge(480), Le(4096)] = 800
    window_shift: Annotated[float, Ge(0), Le(0.5)] = 0.2
    disk_mb: Operational[Annotated[int, Ge(32), Le(2**20)]] = 256
    request_timeout: Operational[Positive] = 180.0

    def screen(self) -> Size:
        return self.width, self.height
