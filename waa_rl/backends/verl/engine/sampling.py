"""What is sent to the rollout server."""

from collections.abc import Mapping, Sequence
from typing import Any

_FROM_VAGEN = ("temperature", "top_p", "repetition_penalty", "logprobs")


def sampling_parameters(given: Mapping[str, Any], seed: int, banned: Sequence[int]) -> dict[str, Any]:
    """Only fields of vLLM's SamplingParams, to which verl 0.6.1 passes them beside a `max_tokens` of its own.

    So neither that nor VAGEN's `max_new_tokens` may be among them.
    """
    return {key: given[key] for key in _FROM_VAGEN} | {"seed": seed, "logit_bias": dict.fromkeys(banned, -100.0)}
