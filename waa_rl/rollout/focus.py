"""How much each task is likely to teach, going by its earlier groups."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean, pstdev
from typing import Any

from waa_rl.episode import Group, Task

_PRIOR = 1.0, 0.0  # the spreads that every domain is credited with at the start
_KEPT = 0.3  # of a task's spread, when another group of it is scored
_RETRY_WEIGHT = 2.0  # the weight of a task that has begun to fail, were all others of its domain earning
_RETRY_HALF_LIFE = 16  # the failed episodes in a row at which that weight has halved


@dataclass
class Focus:
    spread: dict[str, float] = field(default_factory=dict)
    """For each tried task, a running mean: 1 when half the episodes succeed, 0 when all earn the same."""
    failed: dict[str, int] = field(default_factory=dict)
    """For each task whose last group earned nothing, its episodes since one that did."""

    def state_dict(self) -> dict[str, Any]:
        return {"spread": dict(self.spread), "failed": dict(self.failed)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.spread, self.failed = dict(state.get("spread", {})), dict(state.get("failed", {}))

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

        def retry_weight(task: Task) -> float:
            if not (retry and (failed := self.failed.get(task.id))):
                return 0
            return _RETRY_WEIGHT * earning[task.domain] ** 2 / (1 + failed / _RETRY_HALF_LIFE)

        return [max(self.spread.get(task.id, expected[task.domain]), retry_weight(task)) for task in tasks]
