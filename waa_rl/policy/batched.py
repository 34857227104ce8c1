"""The runner for model families that we know: padded batches, and one vision pass for each screenshot."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from cachetools import LRUCache
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers.models.qwen3_vl.modeling_qwen3_vl import BaseModelOutputWithDeepstackFeatures

from waa_rl.actions.prompt import Prompt
from waa_rl.policy.runner import Choose, Query, Runner

QWEN_TYPES = ("qwen2_5_vl", "qwen3_vl")
BATCHED_TYPES = (*QWEN_TYPES, "idefics3")


def distinct(keys: Iterable[Hashable]) -> tuple[list[int], list[int]]:
    """Where each distinct key first stands, and for every key the number of its distinct one."""
    numbers: dict[Hashable, int] = {}
    firsts: list[int] = []
    index = []
    for position, key in enumerate(keys):
        if key not in numbers:
            numbers[key] = len(firsts)
            firsts.append(position)
        index.append(numbers[key])
    return firsts, index


@dataclass(frozen=True)
class _Tokens:
    ids: Tensor
    positions: Tensor
    """[tokens, axes]: three axes for Qwen's multimodal rotary positions, otherwise one."""


class BatchedRunner(Runner):
    def __init__(self, model: Any, processor: Any, cache_bytes: int) -> None:
        super().__init__(model, processor)
        self._qwen = model.config.model_type in QWEN_TYPES
        inner = model.model
        tower = [inner.visual] if self._qwen else [inner.vision_model, inner.connector]
        self._tower_learns = any(p.requires_grad for part in tower for p in part.parameters())
        self._tokens: LRUCache[Prompt, _Tokens] = LRUCache(1024)
        self._features: LRUCache[Hashable, Tensor] = LRUCache(cache_bytes, lambda features: features.nbytes)
        if self._qwen:
            # The same map as the stock Conv3d, whose kernel equals its stride, and several times faster.
            embed = inner.visual.patch_embed
            if isinstance(embed.proj, torch.nn.Conv3d):
                weight, bias = embed.proj.weight, embed.proj.bias
                embed.forward = lambda patches: torch.nn.functional.linear(
                    patches.to(weight.dtype), weight.flatten(1), bias
                )

    def forget(self) -> None:
        self._features.clear()

    def prompt_length(self, query: Query) -> int:
        return len(self._tokens_of(query).ids)

    def _tokens_of(self, query: Query) -> _Tokens:
        """In these families the tokens depend on the image's size alone, and the prompt holds that."""
        if query.prompt not in self._tokens:
            inputs = self.encode(query)
            ids = inputs["input_ids"]
            if self._qwen:
                # Explicit positions: without them these models are silently wrong on cached features.
                positions = self.model.model.get_rope_index(
                    ids, mm_token_type_ids=inputs["mm_token_type_ids"], image_grid_thw=inputs["image_grid_thw"]
                )[0][:, 0].T
            else:
                positions = torch.arange(ids.shape[1])[:, None]
            self._tokens[query.prompt] = _Tokens(ids[0].cpu(), positions.cpu())
        return self._tokens[query.prompt]

    def image_features(self, queries: Sequence[Query]) -> list[Tensor]:
        """For each query [levels, image tokens, width]. Levels after the first are Qwen3-VL's deep stack."""
        found = {q.image_key: self._features[q.image_key] for q in queries if q.image_key in self._features}
        if missing := {query.image_key: query for query in queries if query.image_key not in found}:
            pictures = [[query.prompt.picture(query.observation.image)] for query in missing.values()]
            inputs = self.processor.image_processor(pictures, return_tensors="pt").to(self.model.device)
            extra = "image_grid_thw" if self._qwen else "pixel_attention_mask"
            with torch.set_grad_enabled(self._tower_learns and torch.is_grad_enabled()):
                output = self.model.model.get_image_features(inputs["pixel_values"], inputs.get(extra))
            levels = [output.pooler_output, *(getattr(output, "deepstack_features", None) or [])]
            for key, *parts in zip(missing, *levels, strict=True):
                found[key] = torch.stack(parts)
                if not self._tower_learns and found[key].nbytes <= self._features.maxsize:
                    self._features[key] = found[key]
        return [found[query.image_key] for query in queries]

    def _prompt_batch(self, queries: Sequence[Query]) -> tuple[Tensor, Tensor, Tensor, dict[str, Any]]:
        """Ids, mask and positions, padded on the left, and the model's image argument."""
        tokens = [self._tokens_of(query) for query in queries]
        rows = ([t.ids for t in tokens], [torch.ones_like(t.ids) for t in tokens], [t.positions for t in tokens])
        ids, mask, positions = (
            pad_sequence(row, batch_first=True, padding_side="left").to(self.model.device) for row in rows
        )
        first, *deeper = zip(*self.image_features(queries), strict=True)
        image = BaseModelOutputWithDeepstackFeatures(pooler_output=first, deepstack_features=deeper)
        return ids, mask, positions, {"mm_encoder_outputs": {"image": image}}

    def _forward(self, ids: Tensor, mask: Tensor, positions: Tensor, **more: Any) -> Any:
        position_ids = positions.permute(2, 0, 1) if self._qwen else positions[..., 0]
        return self.model(input_ids=ids, attention_mask=mask, position_ids=position_ids, **more)

    def reply_logits(self, queries: Sequence[Query], replies: Sequence[Sequence[int]]) -> Tensor:
        ids, mask, positions, image = self._prompt_batch(queries)
        # Padding after a reply needs no mask: no earlier token attends to it.
        given = pad_sequence([torch.tensor(reply) for reply in replies], batch_first=True)[:, :-1].to(ids.device)
        steps = torch.arange(1, given.shape[1] + 1, device=ids.device)[None, :, None]
        logits: Tensor = self._forward(
            torch.cat([ids, given], dim=1),
            torch.cat([mask, torch.ones_like(given)], dim=1),
            torch.cat([positions, _last_position(positions) + steps], dim=1),
            use_cache=False,
            logits_to_keep=given.shape[1] + 1,
            **image,
        ).logits
        return logits

    def generate(self, queries: Sequence[Query], choose: Choose, stop: Sequence[int], limit: int) -> None:
        firsts, index = distinct(query.key for query in queries)
        ids, mask, positions, image = self._prompt_batch([queries[first] for first in firsts])
        output = self._forward(ids, mask, positions, use_cache=True, logits_to_keep=1, **image)
        position = _last_position(positions)
        stops = torch.tensor(list(stop), device=ids.device)
        rows = list(range(len(queries)))
        source = torch.tensor(index, device=ids.device)  # each unfinished row's place in the last output
        for remaining in reversed(range(limit)):
            tokens = choose(output.logits[source, -1], rows)
            going = ~torch.isin(tokens, stops)
            rows = [row for row, goes in zip(rows, going.tolist(), strict=True) if goes]
            if not rows or not remaining:
                return
            # Rows that have agreed so far stay one row.
            pairs, source = torch.unique(torch.stack([source, tokens], dim=1)[going], dim=0, return_inverse=True)
            kept, tokens = pairs[:, 0], pairs[:, 1:]
            if kept.tolist() != list(range(len(mask))):
                output.cache.batch_select_indices(kept)
            mask, position = torch.cat([mask[kept], torch.ones_like(tokens)], dim=1), position[kept] + 1
            output = self._forward(tokens, mask, position, use_cache=True, cache=output.cache)


def _last_position(positions: Tensor) -> Tensor:
    """[rows, 1, axes]. Text resumes after the largest position on any axis."""
    return positions.amax(dim=(1, 2), keepdim=True).expand(-1, 1, positions.shape[2])
