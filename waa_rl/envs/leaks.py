"""Finding tasks that pay for nothing, because a reset left an earlier episode's work in place."""

from collections import Counter

from waa_rl.actions import Done, Fail, Wait
from waa_rl.envs.base import Desktop
from waa_rl.envs.session import checked_score
from waa_rl.episode import Episode, Task


async def idle_score(desktop: Desktop, task: Task) -> float:
    """What the task pays when it is set up and scored with no action."""
    await desktop.reset(task)
    return await checked_score(desktop, task, None)


def did_nothing(episode: Episode) -> bool:
    """FAIL counts as doing something: it is how an infeasible task is won."""
    actions = [turn.action for turn in episode.turns]
    return Fail() not in actions and all(action in (None, Wait(), Done()) for action in actions)


class LeakWatch:
    """Decides, for one desktop, when a control episode is worth its time, and remembers the verdicts.

    Scoring changes the desktop, so an episode cannot be scored before it is played; a control is a
    separate reset. One is due before a task's first episode, and after its 1st, 2nd and every
    `every`-th success: a task that leaks nearly always does so the first time that it is solved.
    One that has leaked before is checked after every success.
    """

    def __init__(self, every: int) -> None:
        self.leaking: set[str] = set()
        self._every = every
        self._clean: set[str] = set()
        self._has_leaked: set[str] = set()
        self._successes: Counter[str] = Counter()

    def control_due(self, task: Task) -> bool:
        return bool(self._every) and task.id not in self._clean | self.leaking

    def record_control(self, task: Task, reward: float) -> None:
        # Some similarity metrics give an untouched file part of the credit, equally in every episode.
        if reward >= 1:
            self.leaking.add(task.id)
            self._has_leaked.add(task.id)
        else:
            self._clean.add(task.id)

    def record_episode(self, episode: Episode) -> None:
        if not episode.success:
            return
        self._successes[episode.task.id] += 1
        count = self._successes[episode.task.id]
        if did_nothing(episode):
            self.record_control(episode.task, episode.reward)
        elif count <= 2 or episode.task.id in self._has_leaked or (self._every and count % self._every == 0):
            self._clean.discard(episode.task.id)

    def restored(self) -> None:
        self._clean -= self.leaking
        self.leaking.clear()
