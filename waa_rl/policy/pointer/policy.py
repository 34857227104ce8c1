"""A policy whose model names what it aims at, and whose pointer finds that name on the screen."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from waa_rl.config.schema import GroundingConfig, HardwareConfig, PolicyConfig
from waa_rl.episode import Label, Observation, Query, Reply, Seed
from waa_rl.errors import UserError
from waa_rl.models.families.pointer import DIALECT, FAMILY, HEAD_FILE
from waa_rl.policy.fast.runner import supported
from waa_rl.policy.fast.sparse_vision import SparseVision
from waa_rl.policy.fast.vision import Seen
from waa_rl.policy.pointer.fit import fit_pointer
from waa_rl.policy.pointer.head import Pointer
from waa_rl.policy.policy import Policy


class SparsePolicy(Policy):
    """A SmolVLM whose vision tower skips blank space. Something else finds the names that it writes."""

    def __init__(
        self, model: Any, processor: Any, settings: PolicyConfig, hardware: HardwareConfig, base_fingerprint: str = ""
    ) -> None:
        is_smol = model.config.model_type in FAMILY.model_types and supported(model.config)
        if not is_smol or processor.image_processor.do_image_splitting:
            raise UserError(
                f"policy.dialect={settings.dialect} needs a SmolVLM that sees one tile, and {settings.model} is not "
                "set up as one. Use policy=smolvlm, or the model's own dialect."
            )
        super().__init__(model, processor, settings, hardware, base_fingerprint)

    def _new_vision(self, model: Any, image_processor: Any, cache_bytes: int) -> SparseVision:
        self._vision = SparseVision(model, image_processor, cache_bytes, self.settings.image_pooling)
        return self._vision


class PointingPolicy(SparsePolicy):
    pointer: Pointer | None = None
    """None until it has been trained or loaded."""

    def _new_pointer(self) -> Pointer:
        return Pointer(self._vision.width, self._vision.side).to(self.base.device).eval()

    @torch.no_grad()
    def see(self, screen: Observation) -> Seen:
        """The screen as the pointer reads it."""
        query = Query(self.builder.build("", [], screen.size), screen)
        with self._precision():
            return self._vision.see(query.pictures)[0]

    def fit_head(
        self, screens: Sequence[tuple[Observation, Sequence[Label]]], settings: GroundingConfig, seed: int
    ) -> None:
        torch.manual_seed(seed)
        pointer = self._new_pointer() if self.pointer is None else self.pointer.requires_grad_(True)
        tokenizer, is_new = self.processor.tokenizer, self.pointer is None
        self.pointer = fit_pointer(pointer, self.see, tokenizer, screens, settings, seed, is_new=is_new)

    def save_head(self, folder: Path) -> None:
        if self.pointer is not None:
            self.pointer.save(folder / HEAD_FILE)

    def load_head(self, path: Path) -> None:
        self.pointer = self._new_pointer().requires_grad_(False)
        self.pointer.load(path)

    def sample(self, queries: Sequence[Query], seeds: Sequence[Seed], temperature: float) -> list[Reply]:
        replies = super().sample(queries, seeds, temperature)
        return [self._located(reply, query.observation) for reply, query in zip(replies, queries, strict=True)]

    def _located(self, reply: Reply, screen: Observation) -> Reply:
        names = DIALECT.names_in(reply.text)
        if self.pointer is None or not names:
            return reply
        return replace(reply, places=self.pointer.find(self.see(screen), names, screen.size))
