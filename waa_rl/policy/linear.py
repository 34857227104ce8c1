"""The same linear layers with less work. Sampling is a long run of small products, where overheads decide."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from peft.tuners.lora import Linear as LoraLinear
from torch import Tensor
from torch.nn import Linear, Module
from torch.nn.functional import linear

_LEAST_WEIGHTS = 2**16  # in a layer that is worth packing
_MOST_PACKED_BYTES = 2**30  # packed weights are a second copy

Product = Callable[[Tensor], Tensor]


class _Packed(torch.autograd.Function):
    """A frozen layer on a CPU. Laid out once for oneDNN, its weights need not be rearranged at every call."""

    @staticmethod
    def forward(context: Any, rows: Tensor, layer: Linear, packed: Tensor) -> Tensor:
        context.layer = layer
        result: Tensor = torch.ops.mkldnn._linear_pointwise(rows, packed, layer.bias, "none", [], "")
        return result

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        return gradients[0] @ context.layer.weight, None, None


def _worth_packing(layer: Linear) -> bool:
    weight, frozen = layer.weight, not any(part.requires_grad for part in layer.parameters())
    return frozen and weight.is_cpu and weight.dtype == torch.float32 and weight.numel() >= _LEAST_WEIGHTS


def _pack(layer: Linear) -> Product:
    packed = torch.ops.mkldnn._reorder_linear_weight(layer.weight.detach(), None)
    return lambda rows: _Packed.apply(rows, layer, packed)


def _is_plain_lora(layer: Any) -> bool:
    if type(layer) is not LoraLinear or type(layer.base_layer) is not Linear or layer.lora_variant:
        return False
    return list(layer.lora_B) == ["default"] and layer.lora_B["default"].bias is None


def _with_lora(base: Product, down: Tensor, up: Tensor, scaling: float, inputs: Tensor) -> Tensor:
    """peft makes three more tensors of the output's size. Dropout is never on."""
    rows = inputs.flatten(0, -2)
    result = base(rows)
    result.addmm_(linear(rows, down.to(rows.dtype)), up.to(result.dtype).T, alpha=scaling)
    return result.view(*inputs.shape[:-1], -1)


def speed_up(*parts: Module) -> None:
    """Layers of other kinds, such as 4-bit ones and DoRA's, are left as they are."""
    layers = [layer for part in parts for layer in part.modules()]
    large = [layer for layer in layers if type(layer) is Linear and _worth_packing(layer)]
    can_pack = all(hasattr(torch.ops.mkldnn, name) for name in ("_reorder_linear_weight", "_linear_pointwise"))
    if can_pack and sum(layer.weight.nbytes for layer in large) <= _MOST_PACKED_BYTES:
        for layer in large:
            layer.forward = _pack(layer)  # type: ignore[method-assign,assignment]
    adapted: Any
    for adapted in filter(_is_plain_lora, layers):
        down, up = adapted.lora_A["default"].weight, adapted.lora_B["default"].weight
        adapted.forward = partial(_with_lora, adapted.base_layer.forward, down, up, adapted.scaling["default"])
