"""verl's vLLM server, with replies that end at `policy.max_new_tokens`. Importing it needs vLLM."""

from typing import Any

import ray
from verl.workers.rollout.vllm_rollout.vllm_async_server import vLLMHttpServerBase, vLLMReplica


class Server(vLLMHttpServerBase):
    async def generate(self, prompt_ids: list[int], *args: Any, **options: Any) -> Any:
        """verl takes no limit with a request, and samples until the longest prompt's room is full as well.

        It reads `max_model_len` before it first awaits, so concurrent requests do not see each other's.
        """
        self.config.max_model_len = len(prompt_ids) + self.config.response_length
        return await super().generate(prompt_ids, *args, **options)


class Replica(vLLMReplica):
    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.server_class = ray.remote(num_cpus=1)(Server)
