"""The scripted expert, which follows a template's steps and finds their targets in the accessibility tree."""

from collections import deque
from collections.abc import Sequence

from waa_rl.actions.types import Action, Point, Wait
from waa_rl.envs.linux.widgets import Widget, find, listing
from waa_rl.envs.templates import Step, Target
from waa_rl.errors import suggest

_MAX_WAITS = 2


class Script:
    """Tracks the expert's progress through the steps of one episode."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self.reasoning = ""
        self.named_points: dict[str, Point] = {}  # the last action's points, for targets that a name alone identifies
        self.is_mistake = False  # whether the last action was wrong on purpose
        self.lost = ""  # once the expert gives up: what it looked for, and what it saw instead
        self._count = len(steps)
        self._steps = deque(steps)
        self._waits = 0

    @property
    def targets(self) -> tuple[Target, ...]:
        return self._steps[0].targets if self._steps else ()

    def next_action(self, widgets: Sequence[Widget]) -> Action | None:
        if not self._steps:
            return None
        self.named_points, self.is_mistake = {}, False
        points = []
        for target in self.targets:
            widget = find(target, widgets)
            if widget is None:
                return self._missing(target, widgets)
            points.append(widget.point(target.at))
        step = self._steps.popleft()
        self.reasoning, self.is_mistake, self._waits = step.why, step.is_mistake, 0
        for target, point in zip(step.targets, points, strict=True):
            is_anywhere = target.at == (0.5, 0.5) or (step.kind == "triple_click" and target.at[1] == 0.5)
            if target.name and not (target.nth or target.beside) and is_anywhere:
                self.named_points[target.name] = point
        return step.action(*points)

    def _missing(self, target: Target, widgets: Sequence[Widget]) -> Action | None:
        """Wait for the target, or give up. Waiting takes a turn, so that no step aims at what its screenshot lacks."""
        self._waits += 1
        if self._waits <= _MAX_WAITS:
            self.reasoning = "What I need next is not on the screen yet, so I wait."
            return Wait()
        hint = suggest(target.name or "", (widget.name for widget in widgets))
        number = self._count - len(self._steps) + 1
        self.lost = f"the expert's step {number} finds no {target}.{hint} The screen has: {listing(widgets)}"
        return None
