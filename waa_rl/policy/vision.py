"""The vision tower's outputs, computed once for each distinct screenshot."""

import math
from collections.abc import Hashable, Sequence
from typing import Any

import torch
from cachetools import LRUCache
from torch import Tensor

from waa_rl.policy.runner import Query

_BATCH_PIXELS = 2**18


class Vision:
    def __init__(self, model: Any, image_processor: Any, cache_bytes: int, *, qwen: bool) -> None:
        self._model, self._image_processor, inner = model, image_processor, model.model
        self._qwen = qwen
        tower = [inner.visual] if self._qwen else [inner.vision_model, inner.connector]
        self._learns = any(p.requires_grad for part in tower for p in part.parameters())
        self._cache: LRUCache[Hashable, Tensor] = LRUCache(cache_bytes, lambda features: features.nbytes)
        if self._qwen and isinstance((embed := inner.visual.patch_embed).proj, torch.nn.Conv3d):
            # The same map as the stock Conv3d, whose kernel equals its stride, and several times faster.
            weight, bias = embed.proj.weight, embed.proj.bias
            embed.forward = lambda patches: torch.nn.functional.linear(
                patches.to(weight.dtype), weight.flatten(1), bias
            )

    def forget(self) -> None:
        self._cache.clear()

    def features(self, queries: Sequence[Query]) -> list[Tensor]:
        """For each query [levels, image tokens, width]. Levels after the first are Qwen3-VL's deep stack."""
        found = {q.image_key: self._cache[q.image_key] for q in queries if q.image_key in self._cache}
        missing = list({query.image_key: query for query in queries if query.image_key not in found}.values())
        # Large pictures gain nothing from a batch, whose activations would outweigh the language model's.
        size = max(1, _BATCH_PIXELS // max((math.prod(query.prompt.image_size) for query in missing), default=1))
        for batch in (missing[start : start + size] for start in range(0, len(missing), size)):
            pictures = [[query.prompt.picture(query.observation.image)] for query in batch]
            inputs = self._image_processor(pictures, return_tensors="pt").to(self._model.device)
            extra = "image_grid_thw" if self._qwen else "pixel_attention_mask"
            with torch.set_grad_enabled(self._learns and torch.is_grad_enabled()):
                output = self._model.model.get_image_features(inputs["pixel_values"], inputs.get(extra))
            levels = [output.pooler_output, *(getattr(output, "deepstack_features", None) or [])]
            for key, *parts in zip((query.image_key for query in batch), *levels, strict=True):
                found[key] = torch.stack(parts)
                if not self._learns and found[key].nbytes <= self._cache.maxsize:
                    self._cache[key] = found[key]
        return [found[query.image_key] for query in queries]
