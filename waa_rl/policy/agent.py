"""The local model as an agent. It gathers the turns of concurrent episodes into batches."""

import asyncio
import re
from bisect import bisect_left
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from waa_rl.actions.prompt import Prompt
from waa_rl.agents import Context, PromptedAgent
from waa_rl.concurrency import yield_to_others
from waa_rl.episode import Episode, Observation, Query, Reply, Seed, Task, Turn
from waa_rl.policy.executor import ModelExecutor
from waa_rl.policy.policy import Policy

_SENTENCE_END = re.compile(r"(?:[.!?]\s|[\n\u3002])\s*(?=\S)")


@dataclass(frozen=True)
class _Request:
    query: Query
    seed: Seed
    temperature: float
    reply: asyncio.Future[Reply]


class LocalAgent(PromptedAgent):
    def __init__(self, policy: Policy, executor: ModelExecutor, record_prompt: Callable[[str], None] | None) -> None:
        """`record_prompt` is given the first prompt, as the chat template renders it."""
        super().__init__(policy.builder)
        self.policy = policy
        self.executor = executor
        self._record_prompt: Callable[[str], None] | None = record_prompt
        self._pending: deque[_Request] = deque()
        self._worker: asyncio.Task[None] | None = None

    async def reply(self, query: Query, context: Context) -> Reply:
        reply = await self.sample(query, context.seed, context.temperature)
        screens = [*(turn.observation for turn in context.turns), context.observation]
        return replace(reply, places=self.policy.places_in(reply, screens))

    def query(self, task: Task, turns: Sequence[Turn], seen: Observation, *, own: bool = True) -> Query:
        return self.policy.with_remark(super().query(task, turns, seen, own=own), task.instruction)

    async def sample(self, query: Query, seed: Seed, temperature: float) -> Reply:
        self._note(query.prompt)
        reply: asyncio.Future[Reply] = asyncio.get_running_loop().create_future()
        self._pending.append(_Request(query, seed, temperature, reply))
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        return await reply

    def imitate(self, episode: Episode, number: int) -> Turn:
        """Rewrite another actor's turn with this model's prompt and tokens. Call this on the executor."""
        *past, turn = map(self._within_reach, self._in_own_names(episode.turns[: number + 1]))
        assert turn.action is not None
        places = turn.reply.places
        shown, taught = self.builder.demonstrated(turn.action, turn.observation.size, turn.reasoning, places)
        query = self.query(episode.task, past, turn.observation, own=False)
        self._note(query.prompt)
        prompt = replace(query.prompt, prefill=shown)
        reply = Reply(taught, self.policy.tokens_of(taught), places=places)
        return replace(turn, prompt=prompt, reply=reply, earlier=query.earlier)

    def _in_own_names(self, turns: Sequence[Turn]) -> Iterator[Turn]:
        screens = [turn.observation for turn in turns]
        for count, turn in enumerate(turns, 1):
            places = self.policy.own_names(turn.reply.places, screens[:count])
            yield replace(turn, reply=replace(turn.reply, places=places))

    def _within_reach(self, turn: Turn) -> Turn:
        """Keep only as many final sentences of the reasoning as fit in a reply, which would otherwise be cut off."""
        if not (turn.action and turn.reasoning):
            return turn
        action, text = turn.action, turn.reasoning
        starts = [0, *(end.end() for end in _SENTENCE_END.finditer(text))]

        def fits(start: int) -> bool:
            _, taught = self.builder.demonstrated(action, turn.observation.size, text[start:], turn.reply.places)
            return len(self.policy.tokens_of(taught)) <= self.policy.settings.max_new_tokens

        first = 0 if fits(0) else bisect_left(starts, True, key=fits)
        return replace(turn, reasoning=text[starts[first] :] if first < len(starts) else "")

    def clear_cache(self) -> None:
        self.policy.runner.forget()

    def _note(self, prompt: Prompt) -> None:
        if record := self._record_prompt:
            self._record_prompt = None
            record(self.policy.runner.text(prompt))

    async def _work(self) -> None:
        while self._pending:
            count = 0
            while count != len(self._pending):
                count = len(self._pending)
                await yield_to_others()
            for request, answer in await self.executor.run(self._answer):
                if request.reply.done():
                    continue
                if isinstance(answer, Exception):
                    request.reply.set_exception(answer)
                else:
                    request.reply.set_result(answer)

    def _answer(self) -> list[tuple[_Request, Reply | Exception]]:
        """Answer all pending requests. They are taken only once the model is free, so late ones join the batch."""
        batches = defaultdict(list)
        while self._pending:
            request = self._pending.popleft()
            if not request.reply.done():
                batches[request.temperature].append(request)
        answers: list[tuple[_Request, Reply | Exception]] = []
        for temperature, batch in batches.items():
            try:
                replies = self.policy.sample([r.query for r in batch], [r.seed for r in batch], temperature)
                answers += zip(batch, replies, strict=True)
            except Exception as error:
                answers += [(request, error) for request in batch]
        return answers


class FrozenAgent(LocalAgent):
    """Plays with the weights that a policy has now, however it is trained later. Only the adapter is copied."""

    def __init__(self, agent: LocalAgent) -> None:
        super().__init__(agent.policy, agent.executor, None)
        self._weights = {name: weight.detach().clone() for name, weight in agent.policy.trainable().items()}

    def _answer(self) -> list[tuple[_Request, Reply | Exception]]:
        with self.policy.with_weights(self._weights):
            return super()._answer()
