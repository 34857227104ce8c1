"""Replaying a decoding step as a CUDA graph: one launch in place of over a thousand."""

import logging
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

log = logging.getLogger(__name__)

Step = Callable[[], Tensor]
"""Reads and writes only tensors that stay in place, and gives logits."""

_TOLERANCE = 0.01  # of the largest logit. The kernels are the same, but some sum in no fixed order.


class CudaRecorder:
    def __init__(self) -> None:
        self._stream = torch.cuda.Stream()  # type: ignore[no-untyped-call]
        self._last: torch.cuda.CUDAGraph | None = None  # its memory passes on to the next

    def __call__(self, step: Step) -> Step:
        """Runs `step` once, as libraries set themselves up for each stream. `torch.cuda.graph` is not used, since
        it would also empty the allocator's cache, for every batch."""
        graph, caller = torch.cuda.CUDAGraph(), torch.cuda.current_stream()
        self._stream.wait_stream(caller)
        try:
            with torch.cuda.stream(self._stream):
                step()
                self._stream.synchronize()
                graph.capture_begin(pool=self._last.pool() if self._last else None, capture_error_mode="thread_local")
                try:
                    logits = step()
                finally:
                    graph.capture_end()
        finally:
            caller.wait_stream(self._stream)
        self._last = graph

        def replay() -> Tensor:
            graph.replay()
            return logits

        return replay


class Graphs:
    """Each batch gets a graph of its own, so none outlives its cache or its weights."""

    def __init__(self, record: Callable[[Step], Step] | None) -> None:
        self.record = record
        """None once a graph has failed, or if none is wanted."""

    def faster(self, step: Step, moving_parts: Sequence[Tensor]) -> Step:
        """A replay that has given the same logits as `step`, or else `step`. Neither has been taken yet."""
        if not self.record:
            return step
        saved = [part.clone() for part in moving_parts]

        def undo() -> None:
            for part, value in zip(moving_parts, saved, strict=True):
                part.copy_(value)

        wanted = step()
        try:
            undo()
            replay = self.record(step)
            undo()
            if not (replay() - wanted).abs().max() <= _TOLERANCE * wanted.abs().max():
                raise RuntimeError("its logits differ from those of the plain step")
        except RuntimeError as error:
            cause = str(error).strip().partition("\n")[0]
            log.warning("The CUDA graph failed (%s). Decoding goes on without, as hardware.cuda_graphs=false.", cause)
            self.record, replay = None, step
        undo()
        return replay
