"""The scores that the page lists, with those of the run's earlier starts."""

from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass
from typing import Any

_MAX_SHOWN = 20


@dataclass
class Score:
    instruction: str
    reward: float | None  # None if a fault ended the try
    ending: str = ""
    fault: str = ""
    stored_as: int | None = None
    """The episode's number in a collection. Only a score that has one can be dropped."""
    dropped: bool = False
    outcome: str = ""
    """What the page says in place of the reward."""


class Scores:
    def __init__(self, earlier: Iterable[Score] = (), wanted: int | None = None) -> None:
        self.all = list(earlier)
        self.wanted = wanted  # how many episodes the run asks for
        self.on_drop: Callable[[int], None] = lambda stored_as: None  # removes an episode from the collection

    @property
    def rewards(self) -> list[float]:
        """The rewards of the episodes that are kept."""
        return [score.reward for score in self.all if score.reward is not None and not score.dropped]

    @property
    def solved(self) -> int:
        return sum(reward >= 1 for reward in self.rewards)

    def drop(self, score: Score) -> None:
        if score.stored_as is not None and not score.dropped:
            self.on_drop(score.stored_as)
            score.dropped = True

    def shown(self) -> dict[str, Any]:
        latest = [asdict(score) for score in self.all[-_MAX_SHOWN:]]
        return {"results": latest, "kept": len(self.rewards), "successes": self.solved, "wanted": self.wanted}
