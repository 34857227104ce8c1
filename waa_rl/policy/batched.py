"""The runner for model families that we know: one pass for each screenshot, and for each shared prefix."""

import hashlib
import math
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from cachetools import LRUCache
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers.models.qwen3_vl.modeling_qwen3_vl import BaseModelOutputWithDeepstackFeatures

from waa_rl.actions.prompt import Prompt
from waa_rl.policy import attention, linear
from waa_rl.policy.packing import Ints, Pack, of_like_length, pack
from waa_rl.policy.runner import Choose, Query, Runner

QWEN_TYPES = ("qwen2_5_vl", "qwen3_vl")
_BATCH_PIXELS = 2**19


def supported(config: Any) -> bool:
    """Our masks and caches assume that every layer attends to the whole sequence."""
    text = config.get_text_config()
    known = config.model_type in QWEN_TYPES or (config.model_type, text.model_type) == ("idefics3", "llama")
    return known and set(getattr(text, "layer_types", None) or ()) <= {"full_attention"}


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
    ids: Ints
    positions: Ints
    """[tokens, axes]: three axes for Qwen's multimodal rotary positions, otherwise one."""


@dataclass(frozen=True)
class _Row(_Tokens):
    keys: Ints
    """The ids, with each image token replaced by a negative number that stands for its picture."""


class BatchedRunner(Runner):
    def __init__(self, model: Any, processor: Any, budget: int, cache_bytes: int) -> None:
        super().__init__(model, processor, budget)
        self._qwen = model.config.model_type in QWEN_TYPES
        inner = model.model
        tower = [inner.visual] if self._qwen else [inner.vision_model, inner.connector]
        self._tower_learns = any(p.requires_grad for part in tower for p in part.parameters())
        self._tokens: LRUCache[Prompt, _Tokens] = LRUCache(1024)
        self._features: LRUCache[Hashable, Tensor] = LRUCache(cache_bytes, lambda features: features.nbytes)
        language_model = inner.language_model if self._qwen else inner.text_model
        attention.install(language_model)
        linear.speed_up(language_model, model.lm_head)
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
            self._tokens[query.prompt] = _Tokens(ids[0].cpu().numpy(), positions.cpu().numpy())
        return self._tokens[query.prompt]

    def image_features(self, queries: Sequence[Query]) -> list[Tensor]:
        """For each query [levels, image tokens, width]. Levels after the first are Qwen3-VL's deep stack."""
        found = {q.image_key: self._features[q.image_key] for q in queries if q.image_key in self._features}
        missing = list({query.image_key: query for query in queries if query.image_key not in found}.values())
        # Large pictures gain nothing from a batch, whose activations would outweigh the language model's.
        size = max(1, _BATCH_PIXELS // max((math.prod(query.prompt.image_size) for query in missing), default=1))
        for batch in (missing[start : start + size] for start in range(0, len(missing), size)):
            pictures = [[query.prompt.picture(query.observation.image)] for query in batch]
            inputs = self.processor.image_processor(pictures, return_tensors="pt").to(self.model.device)
            extra = "image_grid_thw" if self._qwen else "pixel_attention_mask"
            with torch.set_grad_enabled(self._tower_learns and torch.is_grad_enabled()):
                output = self.model.model.get_image_features(inputs["pixel_values"], inputs.get(extra))
            levels = [output.pooler_output, *(getattr(output, "deepstack_features", None) or [])]
            for key, *parts in zip((query.image_key for query in batch), *levels, strict=True):
                found[key] = torch.stack(parts)
                if not self._tower_learns and found[key].nbytes <= self._features.maxsize:
                    self._features[key] = found[key]
        return [found[query.image_key] for query in queries]

    def _row(self, query: Query, reply: Sequence[int] = ()) -> _Row:
        """The tokens from which those of `reply` follow: the prompt's, and all but the last of its own."""
        tokens, given = self._tokens_of(query), np.array(reply[:-1], dtype=np.int64)
        # Text resumes after the largest position on any axis.
        later = tokens.positions.max() + np.arange(1, len(given) + 1)[:, None].repeat(tokens.positions.shape[1], 1)
        ids = np.concatenate([tokens.ids, given])
        picture = -1 - int(hashlib.sha256(repr(query.image_key).encode()).hexdigest()[:15], 16)
        keys = np.where(ids == self.model.config.image_token_id, picture, ids)
        return _Row(ids, np.concatenate([tokens.positions, later]), keys)

    def _packs(self, rows: Sequence[_Row], budget: int) -> list[Pack]:
        return pack([row.keys for row in rows], budget, 4 * self.model.config.get_text_config().hidden_size)

    def passes(self, queries: Sequence[Query], replies: Sequence[Sequence[int]]) -> list[list[int]]:
        passes: list[list[int]] = []
        room = 0
        for one in self._packs(list(map(self._row, queries, replies)), self.budget):
            if one.length > room:
                passes.append([])
                room = self.budget
            passes[-1] += one.rows
            room -= one.length
        return passes

    def _forward(self, ids: Tensor, mask: Tensor, positions: Tensor, **more: Any) -> Any:
        """Up to the last hidden state. `positions` is [rows, tokens, axes]."""
        position_ids = positions.permute(2, 0, 1) if self._qwen else positions[..., 0]
        return self.model.model(input_ids=ids, attention_mask=mask, position_ids=position_ids, **more)

    def _forward_packed(
        self, queries: Sequence[Query], rows: Sequence[_Row], *, use_cache: bool
    ) -> tuple[list[Any], list[Ints]]:
        """The outputs of a few batches, and where each row's tokens stand when those are laid end to end."""
        features = self.image_features(queries)
        outputs, paths, offset = [], {}, 0
        for batch in of_like_length(self._packs(rows, self.budget)):
            width = batch[0].length
            ids = np.zeros((len(batch), width), dtype=np.int64)
            positions = np.zeros((*ids.shape, rows[0].positions.shape[1]), dtype=np.int64)
            pictures = []
            for number, one in enumerate(batch):
                for row, shared, path in zip(one.rows, one.shared, one.paths, strict=True):
                    ids[number, path], positions[number, path] = rows[row].ids, rows[row].positions
                    paths[row] = offset + number * width + path
                    if (rows[row].keys[shared:] < 0).any():
                        pictures.append(features[row])
            first, *deeper = zip(*pictures, strict=True)
            image = BaseModelOutputWithDeepstackFeatures(pooler_output=first, deepstack_features=deeper)
            mask = self._mask(batch)
            more = {"use_cache": use_cache, "mm_encoder_outputs": {"image": image}, "blocks": attention.blocks_of(mask)}
            outputs.append(self._forward(self._tensor(ids), mask, self._tensor(positions), **more))
            offset += ids.size
        return outputs, [paths[row] for row in range(len(rows))]

    def _tensor(self, values: Any) -> Tensor:
        return torch.as_tensor(values, device=self.model.device)

    def _mask(self, batch: list[Pack]) -> Tensor:
        width = batch[0].length
        if all(len(one.rows) == 1 for one in batch):  # plainly causal, for which there are faster kernels
            return self._tensor(np.ones((len(batch), width), dtype=np.int64))
        place, reach = self._tensor(np.arange(width)), self._tensor(np.stack([one.reach(width) for one in batch]))
        hidden = (place[None, :] > place[:, None]) | (place[:, None] >= reach[:, None, None, :])
        mask = torch.zeros_like(hidden, dtype=self.model.dtype)
        return mask.masked_fill_(hidden, torch.finfo(mask.dtype).min)

    def _states(self, outputs: list[Any], places: Any) -> Tensor:
        states = torch.cat([output.last_hidden_state.flatten(0, 1) for output in outputs])
        return states.index_select(0, self._tensor(places))  # which sums gradients in a fixed order; indexing may not

    def reply_states(self, queries: Sequence[Query], replies: Sequence[Sequence[int]]) -> Tensor:
        outputs, paths = self._forward_packed(queries, list(map(self._row, queries, replies)), use_cache=False)
        places = [path[-len(reply) :] for path, reply in zip(paths, replies, strict=True)]
        return self._states(outputs, np.concatenate(places))

    def logits(self, states: Tensor) -> Tensor:
        logits: Tensor = self.model.lm_head(states)
        return logits

    def _prefill(self, queries: Sequence[Query]) -> tuple[Tensor, Any, Tensor, Tensor]:
        """For each query its last state, its cache and that cache's mask, padded on the left, and its last position."""
        rows = [self._row(query) for query in queries]
        outputs, paths = self._forward_packed(queries, rows, use_cache=True)
        places = pad_sequence(list(map(self._tensor, paths)), batch_first=True, padding_value=-1, padding_side="left")
        cache = outputs[0].cache
        for number, layer in enumerate(cache.layers):
            for name in ("keys", "values"):  # each [packs, heads, tokens, head size]
                parts = [getattr(output.cache.layers[number], name).transpose(1, 2).flatten(0, 1) for output in outputs]
                setattr(layer, name, torch.cat(parts)[places].transpose(1, 2))
        last = self._tensor(np.array([[[row.positions.max()] * row.positions.shape[1]] for row in rows]))
        return self._states(outputs, [path[-1] for path in paths]), cache, (places >= 0).long(), last

    def generate(self, queries: Sequence[Query], choose: Choose, stop: Sequence[int], limit: int) -> None:
        firsts, index = distinct(query.key for query in queries)
        states, cache, mask, position = self._prefill([queries[first] for first in firsts])
        stops = self._tensor(list(stop))
        rows = list(range(len(queries)))
        source = self._tensor(index)  # each unfinished row's place in `states`
        for remaining in reversed(range(limit)):
            tokens = choose(self.logits(states)[source], rows)
            going = ~torch.isin(tokens, stops)
            rows = [row for row, goes in zip(rows, going.tolist(), strict=True) if goes]
            if not rows or not remaining:
                return
            # Rows that have agreed so far stay one row.
            pairs, source = torch.unique(torch.stack([source, tokens], dim=1)[going], dim=0, return_inverse=True)
            kept, tokens = pairs[:, 0], pairs[:, 1:]
            if kept.tolist() != list(range(len(mask))):
                cache.batch_select_indices(kept)
            mask, position = torch.cat([mask[kept], torch.ones_like(tokens)], dim=1), position[kept] + 1
            states = self._forward(tokens, mask, position, use_cache=True, cache=cache).last_hidden_state[:, -1]
