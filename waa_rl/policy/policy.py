"""Sampling replies and scoring them again, under one and the same distribution."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils.checkpoint import checkpoint

from waa_rl.actions.dialects.spaces import Places
from waa_rl.actions.messages import Message
from waa_rl.config.schema import GroundingConfig, HardwareConfig, PolicyConfig
from waa_rl.episode import Episode, Label, Observation, Query, Reply, Seed, Turn
from waa_rl.errors import UserError
from waa_rl.models.memory import MAX_LOGITS
from waa_rl.models.prompt_builder import PromptBuilder
from waa_rl.policy.fast.runner import FastRunner, supported
from waa_rl.policy.fast.vision import Vision
from waa_rl.policy.runner import Runner


class Policy:
    """`model` is the peft model, or the bare one when all weights train or none does."""

    def __init__(
        self, model: Any, processor: Any, settings: PolicyConfig, hardware: HardwareConfig, base_fingerprint: str = ""
    ) -> None:
        self.model = model
        self.processor = processor
        self.settings = settings
        self.hardware = hardware
        self.base_fingerprint = base_fingerprint
        self.builder = PromptBuilder.of(settings)
        self.version = 0
        self.base = model.get_base_model() if hasattr(model, "peft_config") else model
        if supported(self.base.config):
            self.runner: Runner = FastRunner(self.base, processor, hardware, self._new_vision)
        else:
            self.runner = Runner(self.base, processor, hardware.micro_batch_tokens)
        self._stop = _stop_tokens(self.base, processor.tokenizer, _end_of_turn(processor))
        self._banned = torch.zeros(self.base.config.get_text_config().vocab_size, dtype=torch.bool)
        self._banned[len(processor.tokenizer) :] = True
        self._banned[[t for t in _placeholder_tokens(self.base.config, processor) if t < len(self._banned)]] = True
        self._banned = self._banned.to(self.base.device)
        model.eval()

    def _new_vision(self, model: Any, image_processor: Any, cache_bytes: int) -> Vision:
        return Vision(model, image_processor, cache_bytes)

    def trainable(self) -> dict[str, torch.nn.Parameter]:
        return {name: weight for name, weight in self.model.named_parameters() if weight.requires_grad}

    # A family that reads the screen's text overrides these four. `screens` are an episode's so far.

    def with_remark(self, query: Query, instruction: str) -> Query:
        """The query, with what else the model is told of its screen."""
        return query

    def renamed(self, turn: Turn, episode: Episode, seed: Seed) -> Turn:
        """An imitated turn of `episode`, as it would be if some of its widgets had other names."""
        return turn

    def places_in(self, reply: Reply, screens: Sequence[Observation]) -> Places:
        """The points of the names in one of its replies."""
        return reply.places

    def own_names(self, places: Places, screens: Sequence[Observation]) -> Places:
        """Another actor's points, under the names by which this policy would find them."""
        return places

    # A family with a `head_file` overrides these three.

    def fit_head(
        self, screens: Sequence[tuple[Observation, Sequence[Label]]], settings: GroundingConfig, seed: int
    ) -> None:
        """Train the head on labelled screens. One that has been loaded is trained further."""

    def save_head(self, folder: Path) -> None:
        """Add the head's file to a checkpoint."""

    def load_head(self, path: Path) -> None:
        """Read the file that `save_head` wrote."""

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
            return [reply for part in parts for reply in self._sample(queries[part], seeds[part], temperature)]

    def _sample(self, queries: Sequence[Query], seeds: Sequence[Seed], temperature: float) -> list[Reply]:
        limit, device = self.settings.max_new_tokens, self.base.device
        uniforms = torch.from_numpy(np.array([np.random.default_rng(seed).random(limit) for seed in seeds])).to(device)
        # Each token, its log-probability and the entropy. They stay on the device until all replies have ended.
        drawn = torch.zeros(len(queries), 3, limit, dtype=torch.float64, device=device)
        counts = np.zeros(len(queries), dtype=np.int64)

        def choose(logits: Tensor, rows: list[int]) -> Tensor:
            """Draw the next token for `rows`, which are consecutive and have equally many tokens so far."""
            own, position = slice(rows[0], rows[-1] + 1), int(counts[rows[0]])
            logprobs = self._log_distribution(logits, temperature or 1.0)
            probabilities = logprobs.exp()
            if temperature:
                cumulative = probabilities.cumsum(-1, dtype=torch.float64)
                tokens = torch.searchsorted(cumulative, uniforms[own, position, None] * cumulative[:, -1:], right=True)
                tokens = tokens.clamp_(max=logits.shape[1] - 1)  # where the logits are NaN
            else:
                tokens = logprobs.argmax(-1, keepdim=True)
            entropies = -(probabilities * logprobs.masked_fill(self._banned, 0)).sum(-1, keepdim=True)
            drawn[own, :, position] = torch.cat([tokens.double(), logprobs.gather(1, tokens), entropies], dim=1)
            counts[own] += 1
            return tokens[:, 0]

        self.runner.generate(queries, choose, self._stop, limit)
        return [self._reply(*row[:, :count]) for row, count in zip(drawn.cpu().numpy(), counts, strict=True)]

    def _reply(self, tokens: NDArray[Any], logprobs: NDArray[Any], entropies: NDArray[Any]) -> Reply:
        """Build a reply from the tokens up to and including the first stop token."""
        drawn = tuple(map(int, tokens))
        end = next((position for position, token in enumerate(drawn) if token in self._stop), len(drawn))
        entropy = float(entropies[: end + 1].mean())
        if math.isnan(entropy):
            raise UserError("The model's outputs are NaN. Start a new run with a lower trainer.lr.")
        tokenizer = self.processor.tokenizer
        text = tokenizer.decode(drawn[:end], skip_special_tokens=True, clean_up_tokenization_spaces=False)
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
        """Score candidate tokens at each reply position. `ids` is [reply tokens end to end, candidates]."""

        def score(states: Tensor, ids: Tensor) -> Tensor:
            with self._precision():
                logits = self.runner.logits(states)
            return self._log_distribution(logits, temperature).gather(1, ids)

        with self._precision():
            states = self.runner.reply_states(queries, replies)
        ids = ids.to(states.device)
        chunk = MAX_LOGITS // len(self._banned)
        if len(ids) <= chunk:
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


def _end_of_turn(processor: Any) -> int | None:
    """The control token that the chat template writes after a reply. A model's generation settings may name another."""
    reply = "The reply."
    chat = [Message("user", "The request.").as_dict(()), Message("assistant", reply).as_dict(())]
    _, found, after = str(processor.apply_chat_template(chat, tokenize=False)).rpartition(reply)
    tokenizer = processor.tokenizer
    tokens = tokenizer(after.lstrip(), add_special_tokens=False)["input_ids"] if found else []
    return int(tokens[0]) if tokens and tokens[0] in tokenizer.added_tokens_decoder else None


def _stop_tokens(model: Any, tokenizer: Any, end_of_turn: int | None) -> list[int]:
    """The tokens that end a reply. Demonstrations end with the first."""
    configured = model.generation_config.eos_token_id
    tokens = [end_of_turn]
    tokens += configured if isinstance(configured, list) else [configured]
    tokens.append(tokenizer.eos_token_id)
    return list(dict.fromkeys(token for token in tokens if token is not None))


def _placeholder_tokens(config: Any, processor: Any) -> set[int]:
    """Tokens that stand for image or video features. One in a reply would break the training pass."""
    kinds = ("image", "video", "audio", "vision", "vision_start", "vision_end", "fake_image", "boi", "eoi")
    names = [f"{kind}_token_{ending}" for kind in kinds for ending in ("id", "index")]
    values = [getattr(holder, name, None) for holder in (config, processor) for name in names]
    return {value for value in values if isinstance(value, int)}
