"""The keys and values of sampling: the prompts' opening, kept between batches, and room to decode in."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers.cache_utils import Cache, DynamicCache, DynamicLayer

from waa_rl.policy.packing import Ints, common_length

_LEAST_OPENING = 32  # tokens; fewer are not worth a mask, which rules out the fastest kernels

Layers = list[tuple[Tensor, Tensor]]
"""For each layer its keys and its values, [tokens, heads, head size]."""


@dataclass(frozen=True)
class Opening:
    """The text with which a prompt begins, before its picture. The system message is the same at every turn."""

    ids: Ints
    layers: Layers

    @classmethod
    def none(cls) -> "Opening":
        return cls(np.zeros(0, dtype=np.int64), [])

    @classmethod
    def of(cls, keys: Ints, path: Tensor, layers: Layers) -> "Opening":
        """Of the row with these `keys`, whose tokens stand at `path` in `layers`."""
        length = int(np.argmax(keys < 0))
        if length < _LEAST_OPENING:
            return cls.none()
        return cls(keys[:length], [(k[path[:length]], v[path[:length]]) for k, v in layers])

    def shared_by(self, rows: Iterable[Ints]) -> "Opening":
        length = min(common_length(self.ids, keys) for keys in rows)
        if length < _LEAST_OPENING:
            return self.none()
        return Opening(self.ids[:length], [(keys[:length], values[:length]) for keys, values in self.layers])

    def cache(self, rows: int) -> Cache:
        cache = DynamicCache()
        for number, pair in enumerate(self.layers):
            keys, values = (part.transpose(0, 1).expand(rows, -1, -1, -1) for part in pair)
            cache.update(keys, values, number)
        return cache

    def followed_by(self, caches: Sequence[Any]) -> Layers:
        """These tokens, and then all that each of `caches` has gained on them, row after row."""

        def joined(parts: list[Tensor], start: Tensor | None) -> Tensor:
            gained = [part[:, :, len(self.ids) :].transpose(1, 2).flatten(0, 1) for part in parts]
            return torch.cat(gained if start is None else [start, *gained])

        layers = []
        for number, same in enumerate(zip(*(cache.layers for cache in caches), strict=True)):
            keys, values = self.layers[number] if self.layers else (None, None)
            layers.append((joined([one.keys for one in same], keys), joined([one.values for one in same], values)))
        return layers


class _Roomy(DynamicLayer):  # type: ignore[misc]
    """Writes new tokens in place. The stock layer copies all the earlier ones for each."""

    keys: Tensor
    values: Tensor

    def __init__(self, keys: Tensor, values: Tensor, used: int) -> None:
        super().__init__()
        self.keys, self.values, self._used, self.is_initialized = keys, values, used, True

    def update(self, key_states: Tensor, value_states: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        start, self._used = self._used, self._used + key_states.shape[2]
        self.keys[:, :, start : self._used], self.values[:, :, start : self._used] = key_states, value_states
        return self.keys[:, :, : self._used], self.values[:, :, : self._used]

    def get_seq_length(self) -> int:
        return self._used

    def batch_select_indices(self, indices: Tensor) -> None:
        self.keys, self.values = self.keys.index_select(0, indices), self.values.index_select(0, indices)


def for_decoding(layers: Layers, places: Tensor, room: int) -> Cache:
    """A row for each row of `places`, which point into `layers`, and space for `room` more tokens."""
    padded = torch.nn.functional.pad(places.clamp(min=0), (0, room))

    def rows(part: Tensor) -> Tensor:
        return part.index_select(0, padded.flatten()).view(*padded.shape, *part.shape[1:]).transpose(1, 2)

    return Cache(layers=[_Roomy(rows(keys), rows(values), places.shape[1]) for keys, values in layers])
