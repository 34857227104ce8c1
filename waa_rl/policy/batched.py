"""The runner for model families that we know: one pass for each screenshot, and for each shared prefix."""

import hashlib
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from cachetools import LRUCache
from torch import Tensor
from torch.nn.functional import pad
from torch.nn.utils.rnn import pad_sequence
from transformers.models.qwen3_vl.modeling_qwen3_vl import BaseModelOutputWithDeepstackFeatures

from waa_rl.actions.prompt import Prompt
from waa_rl.policy import attention, lora
from waa_rl.policy.kv_cache import Opening, for_decoding
from waa_rl.policy.linear import project
from waa_rl.policy.packing import Ints, Pack, of_like_length, pack
from waa_rl.policy.runner import Choose, Query, Runner
from waa_rl.policy.vision import Vision

QWEN_TYPES = ("qwen2_5_vl", "qwen3_vl")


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

    def after(self, length: int) -> "_Row":
        return _Row(self.ids[length:], self.positions[length:], self.keys[length:])


class BatchedRunner(Runner):
    def __init__(self, model: Any, processor: Any, budget: int, cache_bytes: int) -> None:
        super().__init__(model, processor, budget)
        self._qwen = model.config.model_type in QWEN_TYPES
        self.vision = Vision(model, processor.image_processor, cache_bytes, qwen=self._qwen)
        self._tokens: LRUCache[Prompt, _Tokens] = LRUCache(1024)
        self._trainable = [weight for weight in model.parameters() if weight.requires_grad]
        self._opening, self._opening_at = Opening.none(), 0
        language_model = model.model.language_model if self._qwen else model.model.text_model
        self._group = language_model.config.num_attention_heads // language_model.config.num_key_value_heads
        attention.install(language_model)
        lora.fuse(language_model, model.lm_head)

    def forget(self) -> None:
        self.vision.forget()
        self._opening = Opening.none()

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
        self, queries: Sequence[Query], rows: Sequence[_Row], opening: Opening | None = None
    ) -> tuple[list[Any], list[Ints]]:
        """The outputs of a few batches, and where each row's tokens stand when those are laid end to end.

        Given an `opening`, the rows follow on from it, and the outputs hold caches.
        """
        features = self.vision.features(queries)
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
            mask = self._mask(batch, len(opening.ids) if opening else 0)
            more: dict[str, Any] = {"use_cache": bool(opening), "cache": opening and opening.cache(len(batch))}
            more |= {"mm_encoder_outputs": {"image": image}, "blocks": attention.blocks_of(mask, self._group)}
            outputs.append(self._forward(self._tensor(ids), mask, self._tensor(positions), **more))
            offset += ids.size
        return outputs, [paths[row] for row in range(len(rows))]

    def _tensor(self, values: Any) -> Tensor:
        return torch.as_tensor(values, device=self.model.device)

    def _mask(self, batch: list[Pack], past: int) -> Tensor:
        width = batch[0].length
        if all(len(one.rows) == 1 for one in batch):  # plainly causal, for which there are faster kernels
            return self._tensor(np.ones((len(batch), past + width), dtype=np.int64))
        place, reach = self._tensor(np.arange(width)), self._tensor(np.stack([one.reach(width) for one in batch]))
        hidden = (place[None, :] > place[:, None]) | (place[:, None] >= reach[:, None, None, :])
        hidden = pad(hidden, (past, 0))
        mask = torch.zeros_like(hidden, dtype=self.model.dtype)
        return mask.masked_fill_(hidden, torch.finfo(mask.dtype).min)

    def _states(self, outputs: list[Any], places: Any) -> Tensor:
        states = torch.cat([output.last_hidden_state.flatten(0, 1) for output in outputs])
        return states.index_select(0, self._tensor(places))  # which sums gradients in a fixed order; indexing may not

    def reply_states(self, queries: Sequence[Query], replies: Sequence[Sequence[int]]) -> Tensor:
        outputs, paths = self._forward_packed(queries, list(map(self._row, queries, replies)))
        places = [path[-len(reply) :] for path, reply in zip(paths, replies, strict=True)]
        return self._states(outputs, np.concatenate(places))

    def logits(self, states: Tensor) -> Tensor:
        return project(self.model.lm_head, states)

    def _kept_opening(self) -> Opening:
        changes = sum(weight._version for weight in self._trainable)  # torch counts each write in place
        if changes != self._opening_at:
            self._opening, self._opening_at = Opening.none(), changes
        return self._opening

    def _prefill(self, queries: Sequence[Query], room: int) -> tuple[Tensor, Any, Tensor, Tensor]:
        """For each query its last state, its cache and that cache's mask, padded on the left, and its last position."""
        rows = [self._row(query) for query in queries]
        opening = self._kept_opening().shared_by(row.keys for row in rows)
        past = len(opening.ids)
        outputs, paths = self._forward_packed(queries, [row.after(past) for row in rows], opening)
        layers = opening.followed_by([output.cache for output in outputs])
        whole = [self._tensor(np.concatenate([np.arange(past), past + path])) for path in paths]
        self._opening = Opening.of(rows[-1].keys, whole[-1], layers)
        places = pad_sequence(whole, batch_first=True, padding_value=-1, padding_side="left")
        cache = for_decoding(layers, places, room)
        last = self._tensor(np.array([[[row.positions.max()] * row.positions.shape[1]] for row in rows]))
        return self._states(outputs, [path[-1] for path in paths]), cache, (places >= 0).long(), last

    def generate(self, queries: Sequence[Query], choose: Choose, stop: Sequence[int], limit: int) -> None:
        firsts, index = distinct(query.key for query in queries)
        states, cache, mask, position = self._prefill([queries[first] for first in firsts], limit - 1)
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
            with torch.inference_mode():  # not the prefill, whose features training reads again
                states = self._forward(tokens, mask, position, use_cache=True, cache=cache).last_hidden_state[:, -1]
