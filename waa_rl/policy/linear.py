"""A linear layer on the few rows of one decoding step."""

import torch
from torch import Tensor
from torch.nn import Linear, Module

_FEW_ROWS = 16
_MANY_WEIGHTS = 2**16


def project(layer: Module, rows: Tensor) -> Tensor:
    """`layer(rows)`. On a CPU, MKL is up to twice as fast with the tall matrix on the left."""
    if type(layer) is Linear and len(rows) <= _FEW_ROWS:
        weight = layer.weight
        if weight.is_cpu and weight.dtype == torch.float32 and weight.numel() >= _MANY_WEIGHTS:
            product = torch.mm(weight, rows.T).T.contiguous()
            return product if layer.bias is None else product.add_(layer.bias)
    result: Tensor = layer(rows)
    return result
