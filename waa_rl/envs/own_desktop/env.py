"""The env behind `env=desktop`. It has no tasks and no rewards."""

import os
from dataclasses import dataclass
from typing import ClassVar

from waa_rl.envs.base import Desktop, Env, TaskSet
from waa_rl.envs.own_desktop.desktop import OwnDesktop
from waa_rl.envs.own_desktop.vnc import Vnc, address_of
from waa_rl.envs.own_desktop.x_display import XDisplay
from waa_rl.errors import UserError
from waa_rl.settings import Count, NonNegative, Operational


@dataclass(frozen=True, kw_only=True)
class OwnDesktopEnv(Env):
    has_rewards: ClassVar[bool] = False

    display: Operational[str | None] = None
    vnc: Operational[str | None] = None
    confirm: Operational[bool] = True
    stuck_after: Count = 4
    settle_seconds: Operational[NonNegative] = 2.0

    def __post_init__(self) -> None:
        if self.display and self.vnc:
            raise UserError("env.display and env.vnc each name a desktop. Give one of them.")
        if self.vnc:
            address_of(self.vnc)

    @property
    def asks_first(self) -> bool:
        return self.confirm

    def desktops(self) -> list[Desktop]:
        screen = Vnc(*address_of(self.vnc)) if self.vnc else XDisplay(self.display or os.environ.get("DISPLAY", ""))
        return [OwnDesktop(screen, self.settle_seconds)]

    def local_tasks(self) -> TaskSet:
        return TaskSet([], [])
