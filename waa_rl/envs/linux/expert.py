"""Following a template's steps, and aiming each by the accessibility tree."""

from collections import deque
from collections.abc import Sequence

from waa_rl.actions.types import Action, Point, Wait
from waa_rl.envs.linux.widgets import Widget, find
from waa_rl.envs.templates import Step, Target
from waa_rl.errors import suggest

_MOST_WAITS = 2
_LONGEST_LISTING = 3000


class Script:
    """One episode's way through the steps."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self.reasoning = ""
        self.places: dict[str, Point] = {}
        """Of the last action's targets, those that a name alone picks out."""
        self.lost = ""
        """Once it has given up: what it looked for, and what was there."""
        self._count = len(steps)
        self._steps = deque(steps)
        self._waits = 0

    @property
    def targets(self) -> tuple[Target, ...]:
        """What the next step aims at."""
        return self._steps[0].targets if self._steps else ()

    def next_action(self, widgets: Sequence[Widget]) -> Action | None:
        if not self._steps:
            return None
        points, self.places = [], {}
        for target in self.targets:
            if not (widget := find(target, widgets)):
                return self._missing(target, widgets)
            points.append(widget.point(target.at))
        step = self._steps.popleft()
        self.reasoning, self._waits = step.why, 0
        for target, point in zip(step.targets, points, strict=True):
            if target.name and not target.nth and target.at == (0.5, 0.5):
                self.places[target.name] = point
        return step.action(*points)

    def _missing(self, target: Target, widgets: Sequence[Widget]) -> Action | None:
        """Waiting takes a turn, so that a demonstration never aims at what its screenshot does not show."""
        self._waits += 1
        if self._waits <= _MOST_WAITS:
            self.reasoning = "What I need next is not on the screen yet, so I wait."
            return Wait()
        hint = suggest(target.name or "", (widget.name for widget in widgets))
        number = self._count - len(self._steps) + 1
        self.lost = f"the expert's step {number} finds no {target}.{hint} The screen has: {_listing(widgets)}"
        return None


def _listing(widgets: Sequence[Widget]) -> str:
    """The names by role, from which a template's author can pick a target."""
    names: dict[str, dict[str, None]] = {}
    for widget in widgets:
        if widget.name:
            names.setdefault(widget.role, {})[widget.name[:60]] = None
    return "; ".join(f"{role} [{', '.join(found)}]" for role, found in names.items())[:_LONGEST_LISTING]
