"""The vision tower's outputs, computed once for each distinct screenshot."""

import math
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any

import torch
from cachetools import LRUCache
from peft.tuners.tuners_utils import BaseTunerLayer
from torch import Tensor

from waa_rl.episode import Picture
from waa_rl.models.families import family_of_type
from waa_rl.policy.fast.feature_store import FeatureStore, maker_of

_BATCH_PIXELS = 2**18

Seen = dict[str, Tensor]
"""What the tower makes of one picture. The language model reads `features`."""


def _bytes(seen: Seen) -> int:
    return sum(values.nbytes for values in seen.values())


class Vision:
    variant = ""
    """Tells apart, on disk, the outputs of one tower that is run in different ways."""
    pooling = 1
    """How many of the processor's image tokens, along each edge, the language model reads as one."""

    def __init__(self, model: Any, image_processor: Any, cache_bytes: int) -> None:
        self._model, self._image_processor = model, image_processor
        inner = model.model
        family = family_of_type(model.config.model_type)
        self._qwen = family is not None and family.tower == "qwen"
        self._store: FeatureStore | None = None
        self._tower = tower = [inner.visual] if self._qwen else [inner.vision_model, inner.connector]
        self._learns = any(p.requires_grad for part in tower for p in part.parameters())
        self._cache: LRUCache[Hashable, Seen] = LRUCache(cache_bytes, _bytes)
        if self._qwen and isinstance(inner.visual.patch_embed.proj, torch.nn.Conv3d):
            embed = inner.visual.patch_embed
            # The same map as the stock Conv3d, whose kernel equals its stride, and several times faster.
            weight, bias = embed.proj.weight, embed.proj.bias
            embed.forward = lambda x: torch.nn.functional.linear(x.to(weight.dtype), weight.flatten(1), bias)
        if not self._qwen:
            # The stock embeddings are transposed in memory. Every layer's sum would inherit that, and copy it back.
            inner.vision_model.embeddings.register_forward_hook(lambda _, __, embedded: embedded.contiguous())

    def keep_on_disk(self, folder: Path, limit: int, precision: str) -> None:
        """Cache features on disk, unless the tower learns or has an adapter, whose effect its weights do not show."""
        adapted = any(isinstance(module, BaseTunerLayer) for part in self._tower for module in part.modules())
        if not (self._learns or adapted):
            maker = maker_of(self._model, self._tower, self._image_processor, precision + self.variant)
            self._store = FeatureStore(folder, limit, maker)

    def forget(self) -> None:
        self._cache.clear()

    def features(self, pictures: Sequence[Picture]) -> list[Tensor]:
        """Return [levels, image tokens, width] for each picture. Levels after the first are Qwen3-VL's deep stack."""
        return [seen["features"] for seen in self.see(pictures)]

    def see(self, pictures: Sequence[Picture]) -> list[Seen]:
        found = {picture.key: self._cache[picture.key] for picture in pictures if picture.key in self._cache}
        missing = list({picture.key: picture for picture in pictures if picture.key not in found}.values())
        # Large pictures gain nothing from a batch, whose activations would outweigh the language model's.
        size = max(1, _BATCH_PIXELS // max((math.prod(picture.size) for picture in missing), default=1))
        size = 1 if self._store else size  # a batch can change the last bits, and with them a resumed run
        for batch in (missing[start : start + size] for start in range(0, len(missing), size)):
            for picture, seen in zip(batch, self._stored_or_computed(batch), strict=True):
                found[picture.key] = seen
                if not self._learns and _bytes(seen) <= self._cache.maxsize:
                    self._cache[picture.key] = seen
        return [found[picture.key] for picture in pictures]

    def _stored_or_computed(self, batch: Sequence[Picture]) -> list[Seen]:
        if not self._store:
            return self._compute(batch)
        (picture,) = batch
        if (seen := self._store.get(picture.key)) is None:
            (seen,) = self._compute(batch)
            self._store.put(picture.key, seen)
        return [{name: values.to(self._model.device) for name, values in seen.items()}]

    def _compute(self, batch: Sequence[Picture]) -> list[Seen]:
        images = [[picture.image()] for picture in batch]
        inputs = self._image_processor(images, return_tensors="pt").to(self._model.device)
        extra = "image_grid_thw" if self._qwen else "pixel_attention_mask"
        with torch.set_grad_enabled(self._learns and torch.is_grad_enabled()):
            output = self._model.model.get_image_features(inputs["pixel_values"], inputs.get(extra))
        levels = [output.pooler_output, *(getattr(output, "deepstack_features", None) or [])]
        return [{"features": torch.stack(parts)} for parts in zip(*levels, strict=True)]
