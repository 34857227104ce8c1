"""PyTorch's attention, less the work that packed rows and grouped heads make needless."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

_NAME = "waa_rl_sdpa"
_BLOCK = 192

Blocks = list[tuple[Tensor, Tensor]]
"""For each run of queries, the keys that any of them sees, and the mask over those."""


def blocks_of(mask: Tensor, group: int) -> Blocks | None:
    """Of an additive mask. In a long pack, most keys belong to rows that a query never sees.

    `group` heads share each head of keys.
    """
    if mask.dim() != 4 or mask.shape[2] < 2 * _BLOCK:
        return None
    parts = torch.split(mask, _BLOCK, dim=2)
    seen = [(part == 0).flatten(0, 2).any(0).nonzero()[:, 0] for part in parts]
    return [(keys, part.index_select(3, keys).repeat(1, 1, group, 1)) for keys, part in zip(seen, parts, strict=True)]


def _folded(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, scale: float | None) -> Tensor:
    """The heads that share keys stand in for more positions, so the keys are not copied for each."""
    folded = query.reshape(len(query), key.shape[1], -1, query.shape[3])
    return scaled_dot_product_attention(folded, key, value, mask, scale=scale).reshape(query.shape).transpose(1, 2)


def _attend(
    module: Any, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, **options: Any
) -> tuple[Tensor, None]:
    blocks: Blocks | None = options.pop("blocks", None)
    scale = options.get("scaling")
    if query.shape[2] == 1:
        return _folded(query, key, value, mask, scale), None
    if blocks is None:
        return sdpa_attention_forward(module, query, key, value, mask, **options)[0], None
    outputs = [
        _folded(part, key.index_select(2, keys), value.index_select(2, keys), own, scale)
        for part, (keys, own) in zip(torch.split(query, _BLOCK, dim=2), blocks, strict=True)
    ]
    return torch.cat(outputs, dim=1), None


def install(language_model: Any) -> None:
    AttentionInterface.register(_NAME, _attend)
    AttentionMaskInterface.register(_NAME, sdpa_mask)
    language_model.config._attn_implementation = _NAME
