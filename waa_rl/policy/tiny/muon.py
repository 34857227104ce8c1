"""Muon in float32. torch's own works in bfloat16, which most CPUs only emulate."""

from collections.abc import Iterable
from typing import Any

import torch


class Muon(torch.optim.Optimizer):
    """Nesterov momentum whose update is orthogonalised, then scaled to the size of an AdamW update."""

    def __init__(self, matrices: Iterable[torch.Tensor], lr: float) -> None:
        super().__init__(matrices, {"lr": lr})

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"]:
                momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
                update = _orthogonalised(weight.grad.lerp(momentum.lerp_(weight.grad, 0.05), 0.95))
                weight.sub_(update, alpha=group["lr"] * 0.2 * max(weight.shape) ** 0.5)


def _orthogonalised(matrix: torch.Tensor) -> torch.Tensor:
    """Five Newton-Schulz steps, with the published coefficients."""
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonalised(matrix.T).T
    x: torch.Tensor = matrix / (matrix.norm() + 1e-7)
    for _ in range(5):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x
