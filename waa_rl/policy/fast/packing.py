"""Laying token sequences out as a tree, so that a prefix which several share passes through the model once.

Each distinct token has a *slot*. Equal keys must mean equal inputs to the model.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]


@dataclass(frozen=True)
class Branch:
    """What one row adds to a tree."""

    row: int
    path: Ints
    """The slots of all of the row's tokens, which rise."""
    shared: int
    """How many of those the tree had before."""

    @property
    def own(self) -> Ints:
        return self.path[self.shared :]


class Tree:
    def __init__(self, keys: Sequence[Ints], starts: Sequence[Ints] = ()) -> None:
        """`starts` gives for each row the slots of its first tokens, if an earlier pass has computed those."""
        self.known = max((int(start[-1]) + 1 for start in starts if len(start)), default=0)
        """The slots below this are those of `starts`. The branches' own slots follow, end to end."""
        self.branches: list[Branch] = []
        self.size = self.known
        for row, common in _in_order(keys):
            start = starts[row] if starts else np.zeros(0, dtype=np.int64)
            # A recurrent layer cannot resume in the middle of what is known.
            if common > len(start) and self.branches[-1].path[common - 1] >= self.known:
                start = self.branches[-1].path[:common]
            own = np.arange(self.size, self.size + len(keys[row]) - len(start))
            self.branches.append(Branch(row, np.concatenate([start, own]), len(start)))
            self.size += len(own)
        self.paths = [branch.path for branch in sorted(self.branches, key=lambda branch: branch.row)]

    def lay_out(self, values: Sequence[Ints]) -> Ints:
        """From a value for each token of each row, one for each new slot."""
        return np.concatenate([values[branch.row][branch.shared :] for branch in self.branches])


def _in_order(keys: Sequence[Ints]) -> Iterator[tuple[int, int]]:
    """The rows, sorted so that those with a common start are neighbours, and what each shares with the one before."""
    previous = np.zeros(0, dtype=np.int64)
    for row in sorted(range(len(keys)), key=lambda row: keys[row].tobytes()):
        length = min(len(previous), len(keys[row]))
        differing = np.flatnonzero(previous[:length] != keys[row][:length])
        yield row, int(differing[0]) if len(differing) else length
        previous = keys[row]


def deal(keys: Sequence[Ints], budget: int) -> list[list[int]]:
    """The rows' numbers, in groups whose trees have at most `budget` slots, or as many as the longest row has."""
    budget = max(budget, *map(len, keys), 0)
    groups: list[list[int]] = []
    room = -1
    for row, common in _in_order(keys):
        if len(keys[row]) - common > room:
            groups.append([])
            room, common = budget, 0
        groups[-1].append(row)
        room -= len(keys[row]) - common
    return groups
