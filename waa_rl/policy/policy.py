"""Sampling replies and scoring them again, under one and the same distribution."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils.checkpoint import checkpoint

from waa_rl.config.memory import MOST_LOGITS
from waa_rl.config.schema import HardwareConfig, PolicyConfig
from waa_rl.episode import Reply, Seed
from waa_rl.errors import UserError
from waa_rl.policy.fast.runner import FastRunner, is_smol, supported
from waa_rl.policy.fast.sparse_vision import SparseVision
from waa_rl.policy.fast.vision import Seen, Vision
from waa_rl.policy.pointer.head import Pointer
from waa_rl.policy.runner import Query, Runner


class Policy:
    """`model` is the peft model, or the bare one when all weights train or none does."""

    def __init__(self, model: Any, processor: Any, settings: PolicyConfig, hardware: HardwareConfig) -> None:
        self.model = model
        self.processor = processor
        self.settings = settings
        self.hardware = hardware
        self.builder = settings.prompt_builder()
        self.version = 0
        self.base_fingerprint = ""
        self.base = model.get_base_model() if hasattr(model, "peft_config") else model
        self.pointer: Pointer | None = None
        if settings.points and (not is_smol(self.base.config) or processor.image_processor.do_image_splitting):
            raise UserError(
                f"policy.dialect=names needs a SmolVLM that sees one tile, and {settings.model} is not set up as one. "
                "Use policy=smolvlm, or the model's own dialect."
            )
        self.runner = (
            FastRunner(self.base, processor, hardware, SparseVision if settings.points else Vision)
            if supported(self.base.config)
            else Runner(self.base, processor, hardware.micro_batch_tokens)
        )
        self._stop = _stop_tokens(self.base, processor.tokenizer)
        self._banned = torch.zeros(self.base.config.get_text_config().vocab_size, dtype=torch.bool)
        self._banned[len(processor.tokenizer) :] = True
        self._banned[[t for t in _placeholder_tokens(self.base.config, processor) if t < len(self._banned)]] = True
        self._banned = self._banned.to(self.base.device)
        model.eval()

    def trainable(self) -> dict[str, torch.nn.Parameter]:
        return {name: weight for name, weight in self.model.named_parameters() if weight.requires_grad}

    @property
    def _sparse_vision(self) -> SparseVision:
        assert isinstance(self.runner, FastRunner)
        assert isinstance(self.runner.vision, SparseVision)
        return self.runner.vision

    def new_pointer(self) -> Pointer:
        return Pointer(self._sparse_vision.width, self._sparse_vision.side).to(self.base.device).eval()

    @torch.no_grad()
    def see(self, query: Query) -> Seen:
        """The current screen, as a pointer reads it."""
        with self._precision():
            return self._sparse_vision.see(query.pictures[-1:])[0]

    def tokens_of(self, text: str) -> tuple[int, ...]:
        """A demonstrated reply as the tokens that would have sampled it."""
        return (*self.runner.template.tokens(text), self._stop[0])

    def _log_distribution(self, logits: Tensor, temperature: float) -> Tensor:
        return (logits.float() / temperature).masked_fill(self._banned, -torch.inf).log_softmax(-1)

    def _batches(self, queries: Sequence[Query]) -> Iterator[slice]:
        """Runs of rows whose caches, padded, stay within the budget; a longer row goes alone."""
        budget = self.hardware.sample_batch_tokens
        start = longest = 0
        for row, query in enumerate(queries):
            length = self.runner.prompt_length(query) + self.settings.max_new_tokens
            if row > start and max(longest, length) * (row - start + 1) > budget:
                yield slice(start, row)
                start, longest = row, 0
            longest = max(longest, length)
        if queries:
            yield slice(start, len(queries))

    @torch.no_grad()
    def sample(self, queries: Sequence[Query], seeds: Sequence[Seed], temperature: float) -> list[Reply]:
        """One reply for each query, drawn by its own seed whatever shares its batch. Temperature 0 is greedy."""
        with self._precision():
            parts = self._batches(queries)
            replies = [reply for part in parts for reply in self._sample(queries[part], seeds[part], temperature)]
        return list(map(self._with_places, queries, replies))

    def _with_places(self, query: Query, reply: Reply) -> Reply:
        screen = query.observation.size
        if self.pointer is None or not (names := self.builder.names_in(reply.text, screen)):
            return reply
        return replace(reply, places=self.pointer.find(self.see(query), names, screen))

    def _sample(self, queries: Sequence[Query], seeds: Sequence[Seed], temperature: float) -> list[Reply]:
        limit, device = self.settings.max_new_tokens, self.base.device
        dice = torch.from_numpy(np.array([np.random.default_rng(seed).random(limit) for seed in seeds])).to(device)
        # Each token, its log-probability and the entropy. They stay on the device until all replies have ended.
        drawn = torch.zeros(len(queries), 3, limit, dtype=torch.float64, device=device)
        counts = np.zeros(len(queries), dtype=np.int64)

        def choose(logits: Tensor, rows: list[int]) -> Tensor:
            """`rows` are consecutive, and equally far."""
            own, place = slice(rows[0], rows[-1] + 1), int(counts[rows[0]])
            logprobs = self._log_distribution(logits, temperature or 1.0)
            probabilities = logprobs.exp()
            if temperature:
                cumulative = probabilities.cumsum(-1, dtype=torch.float64)
                tokens = torch.searchsorted(cumulative, dice[own, place, None] * cumulative[:, -1:], right=True)
                tokens = tokens.clamp_(max=logits.shape[1] - 1)  # where the logits are NaN
            else:
                tokens = logprobs.argmax(-1, keepdim=True)
            entropies = -(probabilities * logprobs.masked_fill(self._banned, 0)).sum(-1, keepdim=True)
            drawn[own, :, place] = torch.cat([tokens.double(), logprobs.gather(1, tokens), entropies], dim=1)
            counts[own] += 1
            return tokens[:, 0]

        self.runner.generate(queries, choose, self._stop, limit)
        return [self._reply(*row[:, :count]) for row, count in zip(drawn.cpu().numpy(), counts, strict=True)]

    def _reply(self, tokens: NDArray[Any], logprobs: NDArray[Any], entropies: NDArray[Any]) -> Reply:
        """Up to the first stop token."""
        drawn = tuple(map(int, tokens))
        end = next((place for place, token in enumerate(drawn) if token in self._stop), len(drawn))
        entropy = float(entropies[: end + 1].mean())
        if math.isnan(entropy):
            raise UserError("The model's outputs are NaN. Start a new run with a lower trainer.lr.")
        text = self.processor.tokenizer.decode(
            drawn[:end], skip_special_tokens=True, clean_up_tokenization_spaces=False
        )
        chosen = tuple(logprobs[: end + 1].tolist())
        return Reply(text, drawn[: end + 1], chosen, self.version, entropy, end == len(drawn))

    def logprobs(self, queries: Sequence[Query], replies: Sequence[Sequence[int]], temperature: float) -> Tensor:
        """Each reply token's log-probability: [rows, longest reply], and 0 after a reply's end."""
        ids = torch.tensor([[token] for reply in replies for token in reply])
        scores = self.logprobs_of(ids, queries, replies, temperature)[:, 0]
        return pad_sequence(list(torch.split(scores, list(map(len, replies)))), batch_first=True)

    def logprobs_of(
        self, ids: Tensor, queries: Sequence[Query], replies: Sequence[Sequence[int]], temperature: float
    ) -> Tensor:
        """Those of any tokens in the place of each reply token. `ids` is [reply tokens end to end, candidates]."""

        def score(states: Tensor, ids: Tensor) -> Tensor:
            with self._precision():
                logits = self.runner.logits(states)
            return self._log_distribution(logits, temperature).gather(1, ids)

        with self._precision():
            states = self.runner.reply_states(queries, replies)
        ids = ids.to(states.device)
        if len(ids) <= (chunk := MOST_LOGITS // len(self._banned)):
            return score(states, ids)
        # A few at a time, and again in the backward pass: they outweigh all other activations.
        parts = zip(states.split(chunk), ids.split(chunk), strict=True)  # type: ignore[no-untyped-call]
        return torch.cat([checkpoint(score, *part, use_reentrant=False) for part in parts])

    def _precision(self) -> torch.autocast:
        return torch.autocast(self.base.device.type, torch.bfloat16, self.hardware.dtype == "bfloat16")

    @contextmanager
    def training(self) -> Iterator[None]:
        """Wrap forward and backward passes. Dropout stays off, or scoring would not match sampling."""
        checkpointed = [m for m in self.model.modules() if getattr(m, "gradient_checkpointing", False)]
        for module in checkpointed:
            module.training = True  # which alone turns checkpointing on; `train()` would reach the children
        try:
            yield
        finally:
            for module in checkpointed:
                module.training = False

    @contextmanager
    def with_weights(self, weights: dict[str, Tensor]) -> Iterator[None]:
        """Run with other values of the trainable weights, without gradients."""
        own = {name: (weight, weight.data) for name, weight in self.trainable().items()}
        try:
            for name, (weight, _) in own.items():
                weight.data = weights[name].to(weight)
            with torch.no_grad():
                yield
        finally:
            for weight, data in own.values():
                weight.data = data


def _stop_tokens(model: Any, tokenizer: Any) -> list[int]:
    """The tokens that end a reply; the first is the one that demonstrations end with."""
    configured = model.generation_config.eos_token_id
    tokens = [*(configured if isinstance(configured, list) else [configured]), tokenizer.eos_token_id]
    return list(dict.fromkeys(token for token in tokens if token is not None))


def _placeholder_tokens(config: Any, processor: Any) -> set[int]:
    """Tokens that stand for image or video features. One in a reply would break the training pass."""
    kinds = ("image", "video", "audio", "vision", "vision_start", "vision_end", "fake_image", "boi", "eoi")
    names = [f"{kind}_token_{ending}" for kind in kinds for ending in ("id", "index")]
    values = [getattr(holder, name, None) for holder in (config, processor) for name in names]
    return {value for value in values if isinstance(value, int)}
