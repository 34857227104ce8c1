"""The runner for model families that we know: one pass for each screenshot, and for each shared prefix."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from waa_rl.config.schema import HardwareConfig
from waa_rl.episode import Query
from waa_rl.models.families import family_of_type
from waa_rl.policy.fast.contexts import Decoding, Prefill, Training
from waa_rl.policy.fast.cpu import tune_for_cpu
from waa_rl.policy.fast.decoder import Context, Decoder
from waa_rl.policy.fast.graphs import CudaRecorder, Graphs
from waa_rl.policy.fast.packing import Ints, Tree, deal
from waa_rl.policy.fast.prefixes import Prefixes
from waa_rl.policy.fast.rows import Row, Rows, following
from waa_rl.policy.fast.vision import Vision
from waa_rl.policy.runner import Choose, Runner

_LOOK_EVERY = 4  # tokens. Each look at whether all replies have ended makes the host wait for the device.
_SIDE_BRANCHES = 1 / 8
"""How far a pass may outgrow its longest row. A later prompt may hold a reply in other tokens than were sampled, or
without its thinking. With no room for such replies, the turns that lead up to the longest would be read twice."""


def supported(config: Any) -> bool:
    """Whether the model's family has a fast path for it. No layer may have a sliding window."""
    text, family = config.get_text_config(), family_of_type(config.model_type)
    if family is None or config.model_type not in family.fast_types:
        return False
    known = family.tower == "qwen" or text.model_type == "llama"  # SmolVLM's class takes any language model.
    return known and set(getattr(text, "layer_types", None) or ()) <= {"full_attention", "linear_attention"}


class FastRunner(Runner):
    def __init__(
        self, model: Any, processor: Any, hardware: HardwareConfig, vision: Callable[..., Vision] = Vision
    ) -> None:
        super().__init__(model, processor, hardware.micro_batch_tokens)
        if hardware.dtype == "float32" and model.device.type == "cpu":
            tune_for_cpu(model)
        self.vision = vision(model, processor.image_processor, hardware.feature_cache_mb * 2**20)
        self.graphs = Graphs(CudaRecorder() if hardware.cuda_graphs and model.device.type == "cuda" else None)
        self._rows = Rows(model, processor, self.text, self.vision.pooling)
        self._decoder = Decoder(model, getattr(torch, hardware.dtype), snapshot=False)
        self._prefixes = Prefixes(hardware.prefix_cache_mb * 2**20, recurrent=any(self._decoder.recurrent))
        self._trainable = [weight for weight in model.parameters() if weight.requires_grad]
        self._sampler, self._sampler_at = self._decoder, list[tuple[int, int]]()

    def forget(self) -> None:
        self.vision.forget()
        self._prefixes.forget()

    def prompt_length(self, query: Query) -> int:
        return self._rows.length(query.prompt)

    def passes(self, queries: Sequence[Query], replies: Sequence[Sequence[int]]) -> list[list[int]]:
        keys = [row.keys for row in map(self._rows.of, queries, replies)]
        longest = max(map(len, keys), default=0)
        return deal(keys, max(self.budget, longest + int(longest * _SIDE_BRANCHES)))

    def reply_states(self, queries: Sequence[Query], replies: Sequence[Sequence[int]]) -> Tensor:
        rows = list(map(self._rows.of, queries, replies))
        tree = Tree([row.keys for row in rows])
        wanted = np.concatenate([path[-len(reply) :] for path, reply in zip(tree.paths, replies, strict=True)])
        context = Training(tree, self.model.device, self._decoder.dtype)
        return self._read(self._decoder, queries, rows, tree, context, wanted)

    def logits(self, states: Tensor) -> Tensor:
        return self._decoder.logits(states)

    def generate(self, queries: Sequence[Query], choose: Choose, stop: Sequence[int], limit: int) -> None:
        """A row that has ended goes on until all have, and a little longer. The caller cuts it."""
        decoder, rows = self._current_sampler(), [self._rows.of(query) for query in queries]
        logits, cache = self._prefill(decoder, queries, rows, stop, limit)
        numbers, stops = list(range(len(rows))), self._tensor(list(stop))
        positions = np.stack([following(row.positions, limit) for row in rows], axis=1)
        rotations = torch.unflatten(decoder.rotation(self._tensor(positions).flatten(0, 1)), 1, (limit, len(rows)))
        with torch.inference_mode():  # not the prefill, whose features training reads again
            tokens, rotation = choose(logits, numbers).clone(), rotations[:, 0].clone()
            ended = (tokens[:, None] == stops).any(1)

            def step() -> Tensor:
                cache.next_column()
                return decoder.logits(decoder.states(tokens, rotation, cache))

            take = self.graphs.faster(step, cache.moving_parts()) if limit > 1 else step
            for count in range(1, limit):
                if count % _LOOK_EVERY == 0 and ended.all():
                    return
                tokens.copy_(choose(take(), numbers))
                rotation.copy_(rotations[:, count])
                ended |= (tokens[:, None] == stops).any(1)

    def _current_sampler(self) -> Decoder:
        """Torch counts each write to a tensor in place, and `Policy.with_weights` moves its data."""
        now = [(weight._version, weight.data_ptr()) for weight in self._trainable]
        if self._sampler is self._decoder or now != self._sampler_at:
            self._prefixes.forget()
            self._sampler, self._sampler_at = Decoder(self.model, self._decoder.dtype, snapshot=True), now
        return self._sampler

    def _prefill(
        self, decoder: Decoder, queries: Sequence[Query], rows: Sequence[Row], stop: Sequence[int], room: int
    ) -> tuple[Tensor, Decoding]:
        """The logits of each reply's first token, and the cache in which to decode the others."""
        spans = [self._prefixes.spans(row, stop) for row in rows]
        keys, device = [row.keys for row in rows], self.model.device
        context = Prefill(keys, spans, list(map(self._prefixes.find, spans)), room, device, decoder.dtype)
        last, source = np.unique([path[-1] for path in context.tree.paths], return_inverse=True)
        logits = decoder.logits(self._read(decoder, queries, rows, context.tree, context, last))
        for number, own in enumerate(spans):
            self._prefixes.keep(own, partial(context.copy, number))
        return logits[self._tensor(source)], context.decoding

    def _read(
        self,
        decoder: Decoder,
        queries: Sequence[Query],
        rows: Sequence[Row],
        tree: Tree,
        context: Context,
        wanted: Ints,
    ) -> Tensor:
        """Pass the tree's new slots through the model, and give the last hidden states of the `wanted` ones."""
        shown = {
            int(branch.path[span.start]): picture
            for branch in sorted(tree.branches, key=lambda branch: branch.row)
            for span, picture in zip(rows[branch.row].pictures, queries[branch.row].pictures, strict=True)
            if span.start >= branch.shared
        }
        pictures = None
        if shown:
            features = dict(zip(shown, self.vision.features(list(shown.values())), strict=True))
            image_slots = np.flatnonzero(tree.lay_out([row.keys for row in rows]) < 0)
            pictures = self._tensor(image_slots), torch.cat([features[slot] for slot in sorted(shown)], dim=1)
        ids = self._tensor(tree.lay_out([row.ids for row in rows]))
        rotation = decoder.rotation(self._tensor(tree.lay_out([row.positions for row in rows])))
        return decoder.states(ids, rotation, context, pictures, self._tensor(wanted - tree.known))

    def _tensor(self, values: Any) -> Tensor:
        return torch.as_tensor(values, device=self.model.device)
