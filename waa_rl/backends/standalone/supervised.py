"""One step of supervised training, with the prompts that RL will show."""

import time

from waa_rl.backends.standalone.lessons import Lessons
from waa_rl.backends.standalone.loop import Loop
from waa_rl.policy.runner import Query


class SupervisedTrainer(Loop):
    lessons: Lessons

    async def _step(self) -> None:
        examples = await self.lessons.batch(self.state.step)
        started = time.monotonic()
        policy, queries, replies = self.policy, [], []
        for example in examples:
            seen = example.observation()
            queries.append(Query(policy.builder.build(example.instruction, example.past, seen.size), seen))
            replies.append(policy.tokens_of(policy.builder.render(example.action, seen.size)))
        self.daemon.first_query = self.daemon.first_query or queries[0]
        tokens, total = sum(map(len, replies)), 0.0
        with policy.training():
            for rows in policy.runner.passes(queries, replies):
                logprobs = policy.logprobs([queries[row] for row in rows], [replies[row] for row in rows], 1.0)
                loss = -logprobs.sum() / tokens
                loss.backward()  # type: ignore[no-untyped-call]
                total += loss.item()
        self._advance({"train/loss": total, **self._optimise(), "time/update": time.monotonic() - started})
