"""Detects tasks that reward doing nothing, because a reset left an earlier episode's work in place."""

from collections.abc import Sequence

from waa_rl.actions import Done, Fail, Wait
from waa_rl.actions.types import parts_of
from waa_rl.envs.base import Desktop, checked_score
from waa_rl.envs.pool.ledger import Ledger
from waa_rl.episode import Episode, Task, Turn

_NOISE = 0.02  # A similarity metric may differ by this much between two scorings of one state.


async def idle_score(desktop: Desktop, task: Task) -> float:
    await desktop.reset(task)
    return await checked_score(desktop, task, None)


def acted(turns: Sequence[Turn]) -> bool:
    """Whether any of these turns could have changed the desktop."""
    return any(not isinstance(part, Wait | Done | Fail) for turn in turns for part in parts_of(turn.action))


class LeakWatch:
    """Decides, for one desktop, when a task needs a control episode, and remembers the outcomes.

    Scoring changes the desktop, so an episode cannot be scored before it is played; a control is a separate
    reset. One is due before a task's first episode in this process, whenever the ledger holds the task suspect,
    and once other tasks, whose work may overlap with it, have been paid `every` times. A template needs none, as
    each of its episodes has a new folder.
    """

    def __init__(self, ledger: Ledger, every: int) -> None:
        self.leaking: set[str] = set()
        self._ledger = ledger
        self._every = every
        self._rewards = 0
        self._checked: dict[str, int] = {}  # the count of rewards when each task was last known to be clean
        self._has_paid: set[str] = set()

    def control_due(self, task: Task, *, has_snapshot: bool) -> bool:
        if not self._every or task.template or task.id in self.leaking:
            return False
        if has_snapshot:  # Nothing leaks, but the task may be done in the snapshot itself. One control settles that.
            return self._min_idle_score(task) is None
        if task.id in self._ledger.history.suspects or task.id not in self._checked:
            return True
        return self._rewards - self._checked[task.id] >= self._every

    def record_control(self, task: Task, reward: float) -> None:
        history, baseline = self._ledger.history, self._min_idle_score(task)
        if self._too_much_for_nothing(task, reward):
            self.leaking.add(task.id)
            history.suspects.add(task.id)
        else:
            self._checked[task.id] = self._rewards
            history.suspects.discard(task.id)
            history.idle_scores[task.id] = task.fingerprint, reward if baseline is None else min(reward, baseline)

    def may_have_left_work(self, task: Task, episode: Episode) -> bool:
        """Whether the episode may have done the task. One that ends in FAIL scores 0 whatever it did before."""
        baseline = self._min_idle_score(task)
        was_paid = episode.reward > (baseline + _NOISE if baseline else 0)
        return was_paid or (episode.ending == "fail" and acted(episode.turns))

    def record_episode(self, task: Task, episode: Episode) -> None:
        """Note a scored episode. `task` is the leased one, as the episode's copy may have another instruction."""
        # A template may ask only for an answer.
        idle = episode.ending != "fail" and not acted(episode.turns) and not task.template
        if idle and self._too_much_for_nothing(task, episode.reward):
            self.leaking.add(task.id)
        elif episode.success and not task.infeasible:
            self._rewards += 1
            if task.id not in self._has_paid:  # checked even after a restore, which may not undo this task
                self._has_paid.add(task.id)
                self._checked.pop(task.id, None)

    def restored(self) -> None:
        self._checked = dict.fromkeys(self._checked.keys() - self.leaking, self._rewards)
        self.leaking.clear()

    def forget(self) -> None:
        """Forget all checks, as another process may have used the desktop without recording it."""
        self._checked.clear()

    def _min_idle_score(self, task: Task) -> float | None:
        """Return the task's lowest control score, if known. Some similarity metrics partly credit an untouched file."""
        fingerprint, score = self._ledger.history.idle_scores.get(task.id, (None, None))
        return score if fingerprint and fingerprint == task.fingerprint else None

    def _too_much_for_nothing(self, task: Task, reward: float) -> bool:
        baseline = self._min_idle_score(task)
        return reward >= 1 or (baseline is not None and reward > baseline + _NOISE)
