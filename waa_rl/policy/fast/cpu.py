"""Faster frozen float32 layers on an x86 CPU."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import Linear, Module
from torch.nn.functional import gelu, linear
from transformers.activations import GELUTanh

_MIN_WEIGHTS = 2**16  # a smaller product costs less than the call
_FEW_ROWS = 16
_GELU_SLOPE, _GELU_CUBIC = 2 * math.sqrt(2 / math.pi), 0.044715


def _product(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    result: Tensor = torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
    return result


def _product_of_few(inputs: Tensor, layer: Linear) -> Tensor:
    """oneDNN copies its second operand into blocks, which in decoding costs as much as the product. So they swap."""
    result = _product(layer.weight, inputs).T.contiguous()
    return result if layer.bias is None else result.add_(layer.bias)


class _FrozenLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, layer: Linear) -> Tensor:
        ctx.layer = layer
        return _product(inputs, layer.weight, layer.bias).detach()  # not a view, so that LoRA may add in place

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _product(gradient, ctx.layer.weight.T), None


def _linear(layer: Linear, has_avx512: bool, inputs: Tensor) -> Tensor:
    """torch's default, MKL, leaves AVX-512 unused on AMD's CPUs. With AVX2 alone it beats oneDNN, but for few rows."""
    if not inputs.requires_grad and inputs.dim() == 2 and len(inputs) <= _FEW_ROWS:
        return _product_of_few(inputs, layer)
    if not has_avx512:
        return linear(inputs, layer.weight, layer.bias)
    if not inputs.requires_grad:
        return _product(inputs, layer.weight, layer.bias)
    result: Tensor = _FrozenLinear.apply(inputs, layer)
    return result


def _gelu(inputs: Tensor) -> Tensor:
    """The same function, written with a sigmoid, which torch computes several times faster than a tanh."""
    if inputs.requires_grad:
        return gelu(inputs, approximate="tanh")
    factor = torch.addcmul(inputs.new_tensor(_GELU_SLOPE), inputs, inputs, value=_GELU_SLOPE * _GELU_CUBIC)
    return factor.mul_(inputs).sigmoid_().mul_(inputs)


def _is_large_and_frozen(layer: Linear) -> bool:
    is_frozen = not any(weight.requires_grad for weight in layer.parameters())
    return is_frozen and layer.weight.dtype == torch.float32 and layer.weight.numel() >= _MIN_WEIGHTS


def tune_for_cpu(model: Module) -> None:
    """`model` computes in float32 on the CPU."""
    if not (torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()):  # type: ignore[no-untyped-call]
        return
    has_avx512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
    for layer in model.modules():
        if isinstance(layer, GELUTanh):
            layer.act = _gelu
        elif type(layer) is Linear and _is_large_and_frozen(layer):
            layer.forward = partial(_linear, layer, has_avx512)  # type: ignore[method-assign]
