"""Laying token sequences out as trees, so that a prefix which several share passes through the model once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]

_LEAST_FILL = 0.7  # of the longest pack in a batch; a shorter one would be mostly padding


@dataclass
class Pack:
    """Rows laid end to end in one sequence, each without the start that it shares with the row before."""

    rows: list[int] = field(default_factory=list)
    shared: list[int] = field(default_factory=list)
    paths: list[Ints] = field(default_factory=list)
    """For each row, where all of its tokens stand in the pack."""
    length: int = 0

    def add(self, row: int, shared: int, length: int) -> None:
        own = np.arange(self.length, self.length + length - shared)
        self.rows.append(row)
        self.shared.append(shared)
        self.paths.append(np.concatenate([self.paths[-1][:shared], own]) if shared else own)
        self.length += len(own)

    def reach(self, width: int) -> Ints:
        """Token j is seen by token i when j <= i < reach[j]. Padding, up to `width`, sees only itself."""
        reach = np.arange(1, width + 1)
        for path in self.paths:
            reach[path] = np.maximum(reach[path], path[-1] + 1)
        return reach


def common_length(a: Ints, b: Ints) -> int:
    length = min(len(a), len(b))
    differing = np.flatnonzero(a[:length] != b[:length])
    return int(differing[0]) if len(differing) else length


def pack(keys: Sequence[Ints], budget: int, crossover: float) -> list[Pack]:
    """Packs of at most `budget` tokens; a longer row goes alone. Equal keys must mean equal inputs to the model.

    Attention may be paid for the whole pack, so a row joins one only if that is cheaper than going alone.
    `crossover` is the length at which attention costs as much as the rest of a layer.
    """

    def cost(length: int) -> float:
        return length * (1 + length / crossover)

    packs: list[Pack] = []
    for row in sorted(range(len(keys)), key=lambda row: keys[row].tobytes()):
        length = len(keys[row])
        if packs:
            last = packs[-1]
            shared = common_length(keys[last.rows[-1]], keys[row])
            joined = last.length + length - shared
            if joined <= budget and cost(joined) - cost(last.length) < cost(length):
                last.add(row, shared, length)
                continue
        packs.append(Pack())
        packs[-1].add(row, 0, length)
    return packs


def of_like_length(packs: Sequence[Pack]) -> Iterator[list[Pack]]:
    """Batches, each with its longest pack first."""
    batch: list[Pack] = []
    for one in sorted(packs, key=lambda one: -one.length):
        if batch and one.length < _LEAST_FILL * batch[0].length:
            yield batch
            batch = []
        batch.append(one)
    if batch:
        yield batch
