"""Watching what torch is asked to do: counting it, and replaying it as a CUDA graph would, on a CPU."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

_READS = {"item", "tolist", "numpy", "__bool__", "__int__", "__float__", "__index__"}
_SHAPED_BY_VALUES = {"nonzero", "unique", "masked_select"}


class Operations(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.calls: list[tuple[Any, Any, Any, Any]] = []
        """Each operation, its arguments, its keywords and its result."""

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = operation(*args, **kwargs or {})
        self.calls.append((operation, args, kwargs or {}, result))
        return result


class HostReads(TorchFunctionMode):
    """Counts the calls at which the host would wait for a GPU."""

    count = 0

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(function, "__name__", "")
        indices = tree_leaves(args[1]) if name == "__getitem__" else ()
        masked = any(isinstance(index, Tensor) and index.dtype == torch.bool for index in indices)
        self.count += name in _READS or name in _SHAPED_BY_VALUES or masked
        return function(*args, **kwargs or {})


def record_on_cpu(step: Callable[[], Tensor]) -> Callable[[], Tensor]:
    """A stand-in for `CudaRecorder`. Its replay runs none of the Python in `step`, and it refuses a host read."""
    with HostReads() as reads, Operations() as recorded:
        logits = step()
    if reads.count:
        raise RuntimeError("a host read cannot be captured")

    def replay() -> Tensor:
        made: dict[int, Tensor] = {}
        for operation, *arguments, old in recorded.calls:
            args, kwargs = tree_map_only(Tensor, lambda tensor: made.get(id(tensor), tensor), arguments)
            made.update(zip(map(id, tree_leaves(old)), tree_leaves(operation(*args, **kwargs)), strict=True))
        return made[id(logits)]

    return replay
