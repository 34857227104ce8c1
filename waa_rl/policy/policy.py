"""Sampling replies and scoring them again, under one and the same distribution."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils.checkpoint import checkpoint

from waa_rl.config.memory import MOST_LOGITS
from waa_rl.config.schema import HardwareConfig, PolicyConfig
from waa_rl.episode import Reply
from waa_rl.errors import UserError
from waa_rl.policy.batched import BatchedRunner, supported
from waa_rl.policy.runner import Query, Runner

Seed = tuple[int, ...]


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
        self.runner = (
            BatchedRunner(self.base, processor, hardware.micro_batch_tokens, hardware.feature_cache_mb * 2**20)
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

    def tokens_of(self, text: str) -> tuple[int, ...]:
        """A demonstrated reply as the tokens that would have sampled it."""
        ids = self.processor.tokenizer(text, add_special_tokens=False, split_special_tokens=True)["input_ids"]
        return (*ids, self._stop[0])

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
            return [reply for part in parts for reply in self._sample(queries[part], seeds[part], temperature)]

    def _sample(self, queries: Sequence[Query], seeds: Sequence[Seed], temperature: float) -> list[Reply]:
        limit = self.settings.max_new_tokens
        dice = np.array([np.random.default_rng(seed).random(limit) for seed in seeds])
        drawn: list[list[tuple[int, float, float]]] = [[] for _ in queries]

        def choose(logits: Tensor, rows: list[int]) -> Tensor:
            logprobs = self._log_distribution(logits, temperature or 1.0)
            probabilities = logprobs.exp()
            if probabilities.isnan().any():
                raise UserError("The model's outputs are NaN. Start a new run with a lower trainer.lr.")
            if temperature:
                cumulative = probabilities.double().cumsum(-1)
                rolls = torch.from_numpy(dice[rows, len(drawn[rows[0]])]).to(logits.device)[:, None]
                tokens = torch.searchsorted(cumulative, rolls * cumulative[:, -1:], right=True)[:, 0]
            else:
                tokens = logprobs.argmax(-1)
            chosen = logprobs.gather(1, tokens[:, None])[:, 0]
            entropies = -(probabilities * logprobs.masked_fill(self._banned, 0)).sum(-1)
            for row, *values in zip(rows, tokens.tolist(), chosen.tolist(), entropies.tolist(), strict=True):
                drawn[row].append(tuple(values))
            return tokens

        self.runner.generate(queries, choose, self._stop, limit)
        replies = []
        for row in drawn:
            ids, logprobs, entropies = zip(*row, strict=True)
            ended = ids[-1] in self._stop
            text = self.processor.tokenizer.decode(
                ids[:-1] if ended else ids, skip_special_tokens=True, clean_up_tokenization_spaces=False
            )
            replies.append(Reply(text, ids, logprobs, self.version, sum(entropies) / len(ids), not ended))
        return replies

    def logprobs(self, queries: Sequence[Query], replies: Sequence[Sequence[int]], temperature: float) -> Tensor:
        """Each reply token's log-probability: [rows, longest reply], and 0 after a reply's end."""

        def score(states: Tensor, ids: Tensor) -> Tensor:
            with self._precision():
                logits = self.runner.logits(states)
            return self._log_distribution(logits, temperature).gather(1, ids[:, None])[:, 0]

        with self._precision():
            states = self.runner.reply_states(queries, replies)
        ids = torch.tensor([token for reply in replies for token in reply], device=states.device)
        if len(ids) <= (chunk := MOST_LOGITS // len(self._banned)):
            scores = score(states, ids)
        else:  # a few at a time, and again in the backward pass: they outweigh all other activations
            parts = zip(states.split(chunk), ids.split(chunk), strict=True)  # type: ignore[no-untyped-call]
            scores = torch.cat([checkpoint(score, *part, use_reentrant=False) for part in parts])
        return pad_sequence(list(torch.split(scores, list(map(len, replies)))), batch_first=True)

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
