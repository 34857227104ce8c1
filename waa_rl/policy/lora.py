"""A plain LoRA with less work. Sampling is a long run of small products, where overheads decide."""

from functools import partial
from typing import Any

from peft.tuners.lora import Linear as LoraLinear
from torch import Tensor
from torch.nn import Linear, Module
from torch.nn.functional import linear

from waa_rl.policy.linear import project


def _is_plain(layer: Any) -> bool:
    if type(layer) is not LoraLinear or type(layer.base_layer) is not Linear or layer.lora_variant:
        return False
    return list(layer.lora_B) == ["default"] and layer.lora_B["default"].bias is None


def _forward(base: Linear, down: Tensor, up: Tensor, scaling: float, inputs: Tensor) -> Tensor:
    """peft makes three more tensors of the output's size. Dropout is never on."""
    rows = inputs.flatten(0, -2)
    result = project(base, rows)
    result.addmm_(linear(rows, down.to(rows.dtype)), up.to(result.dtype).T, alpha=scaling)
    return result.view(*inputs.shape[:-1], -1)


def fuse(*parts: Module) -> None:
    """Layers of other kinds, such as 4-bit ones and DoRA's, are left as they are."""
    layer: Any
    for layer in (layer for part in parts for layer in part.modules() if _is_plain(layer)):
        down, up = layer.lora_A["default"].weight, layer.lora_B["default"].weight
        layer.forward = partial(_forward, layer.base_layer, down, up, layer.scaling["default"])
