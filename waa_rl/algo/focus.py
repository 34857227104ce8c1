"""How much each task is likely to teach, going by its earlier groups."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean, pstdev

from waa_rl.episode import Group, Task

_PRIOR = 1.0, 0.0  # the spreads that every domain is credited with at the start
_KEPT = 0.3  # of a task's spread, when another group of it is scored
_HOPE = 2.0  # the weight of a task that has begun to fail, were all others of its domain earning
_PATIENCE = 16  # the failed episodes in a row at which that weight has halved


@dataclass
class Focus:
    spread: dict[str, float] = field(default_factory=dict)
    """For each tried task, a running mean: 1 when half the episodes succeed, 0 when all earn the same."""
    failed: dict[str, int] = field(default_factory=dict)
    """For each task whose last group earned nothing, its episodes since one that did."""

    def note(self, group: Group) -> None:
        """Faults say nothing about a task's worth."""
        task, rewards = group.task.id, [episode.reward for episode in group.episodes]
        if len(rewards) < 2:
            return
        now = 2 * pstdev(rewards)
        self.spread[task] = _KEPT * self.spread.get(task, now) + (1 - _KEPT) * now
        earlier = self.failed.pop(task, 0)
        if not any(rewards):
            self.failed[task] = earlier + len(rewards)

    def weights(self, tasks: Sequence[Task], *, retry: bool) -> list[float]:
        """A task's spread, or for an untried one the mean of its domain.

        With `retry`, a failing task also counts by how far its domain is within reach. The share of earning tasks is
        squared so that a domain which is half beyond the policy does not soak up the episodes.
        """
        tried: dict[str, list[str]] = defaultdict(list)
        for task in tasks:
            tried[task.domain] += [task.id] if task.id in self.spread else []
        expected = {domain: fmean([*_PRIOR, *map(self.spread.__getitem__, ids)]) for domain, ids in tried.items()}
        earning = {domain: len(set(ids) - self.failed.keys()) / (len(ids) + 1) for domain, ids in tried.items()}

        def hope(task: Task) -> float:
            failed = self.failed.get(task.id, 0)
            return _HOPE * earning[task.domain] ** 2 / (1 + failed / _PATIENCE) if retry and failed else 0

        return [max(self.spread.get(task.id, expected[task.domain]), hope(task)) for task in tasks]
