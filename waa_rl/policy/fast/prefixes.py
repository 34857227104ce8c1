"""What the model has computed of earlier prompts, kept so that the next turn need not read it again.

A prompt is cut into spans where later ones are likely to part from it: after a message, and after a picture.
"""

import hashlib
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np
from cachetools import LRUCache
from torch import Tensor

from waa_rl.policy.fast.rows import Row

_LEAST_SPAN = 32  # tokens
_LEAST_RECURRENT_SPAN = 512  # a recurrent state weighs as much as the keys and values of some 1,500 tokens

Layers = list[tuple[Tensor, ...]]
"""For each layer, a span's keys and values [tokens, heads, size], or the recurrent state at its end."""


@dataclass(frozen=True)
class Span:
    start: int
    end: int
    digest: bytes
    """Of the whole row up to `end`."""


def _weigh(layers: Layers) -> int:
    return sum(part.nbytes for layer in layers for part in layer)


class Prefixes:
    def __init__(self, capacity: int, *, recurrent: bool) -> None:
        """`capacity` is in bytes."""
        self._kept: LRUCache[bytes, Layers] = LRUCache(capacity, _weigh)
        self._least = _LEAST_RECURRENT_SPAN if recurrent else _LEAST_SPAN

    def forget(self) -> None:
        self._kept.clear()

    def spans(self, row: Row, message_ends: Collection[int]) -> list[Span]:
        """The last token is in none, as the reply follows from its hidden state."""
        ends = {picture.stop for picture in row.pictures}
        ends.update((1 + np.flatnonzero(np.isin(row.ids, list(message_ends)))).tolist())
        spans, start, digest = [], 0, hashlib.sha256()
        for end in sorted(ends) if self._kept.maxsize else ():
            if start + self._least <= end < len(row.ids):
                digest.update(row.keys[start:end].tobytes())
                spans.append(Span(start, end, digest.digest()))
                start = end
        return spans

    def find(self, spans: Sequence[Span]) -> dict[Span, Layers]:
        """The first of one row's spans, as far as all are kept."""
        found = {}
        for span in spans:
            if span.digest not in self._kept:
                break
            found[span] = self._kept[span.digest]
        return found

    def keep(self, spans: Sequence[Span], copy: Callable[[Span], Layers]) -> None:
        """Of one row. Its first spans count as the most recently used, since the others are useless without them."""
        for span in reversed(spans):
            if self._kept.get(span.digest) is None and _weigh(layers := copy(span)) <= self._kept.maxsize:
                self._kept[span.digest] = layers
