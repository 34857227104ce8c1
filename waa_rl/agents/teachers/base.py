"""What the vendors share: the conversation, looking without acting, and errors that never become a reward."""

import asyncio
import json
import logging
import time
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, replace
from itertools import count
from types import ModuleType
from typing import Any, ClassVar, TypeVar

from waa_rl.actions import gestures
from waa_rl.actions import types as a
from waa_rl.actions.dialects import Frame, values
from waa_rl.actions.dialects.spaces import ShownPixels
from waa_rl.actions.prompt import Prompt, PromptBuilder
from waa_rl.agents.base import Agent, Context
from waa_rl.agents.budget import TokenBudget
from waa_rl.agents.chat_client import Server
from waa_rl.agents.chat_errors import refusal_of, retry_after, said
from waa_rl.agents.endpoint import ImageParts
from waa_rl.envs.addresses import is_loopback
from waa_rl.envs.pool import AGENT_FAULT
from waa_rl.episode import Declined, Fault, Observation, Picture, Reply, Turn
from waa_rl.errors import UserError

log = logging.getLogger(__name__)

T = TypeVar("T")
Item = dict[str, Any]

RULES = (
    "You operate a desktop computer to carry out the user's task. Nobody can answer a question while you work. "
    "The current screen follows each of your replies, so you need not ask for it. Before you act, say in one "
    "sentence what you will do and why. When you stop, call `finish`."
)
FINISH = "finish"
FINISH_DESCRIPTION = "End your work on the task."
FINISH_ARGUMENTS: Item = {
    "type": "object",
    "properties": {
        "status": {
            "type": "string",
            "enum": ["done", "impossible", "declined"],
            "description": "impossible: it cannot be done on this computer. declined: you will not do it, "
            "or not without the user's consent.",
        },
        "answer": {"type": "string", "description": "The bare answer if the task asks for one, or else empty."},
    },
    "required": ["status", "answer"],
    "additionalProperties": False,
}

_MOST_LOOKS = 3  # in a row, after which the turn counts as a wait
_LONGEST_PAUSE = 60.0


class _NoReply(Exception):
    pass


@dataclass(frozen=True)
class Answer:
    """One reply of a vendor."""

    output: list[Item]
    """As it must be sent back."""
    calls: list[Item]
    """Each has the action's `name`, and its `arguments`."""
    reasoning: str


@dataclass(frozen=True)
class Exchange:
    screen: Observation
    """The latest that the model had been shown."""
    answer: Answer
    problem: str = ""
    """Why its actions were not carried out."""


class Teacher(Agent):
    """Each request holds the whole conversation, which only grows, so that the vendor can cache its start."""

    name: ClassVar[str]
    sdk: ModuleType

    def __init__(self, server: Server, builder: PromptBuilder, budget: TokenBudget) -> None:
        self.server, self.budget = server, budget
        self.rules = builder.system_prompt or RULES
        self._builder, self._images = builder, ImageParts()
        self._in_flight = asyncio.Semaphore(server.max_requests)
        self._answered_at: float | None = None
        self.client = self.connect(
            base_url=server.url or None,
            api_key=server.key or "none",  # or the SDK would look for another credential
            timeout=server.request_timeout,
            max_retries=0,  # `_ask` retries, and for longer
            http_client=self.sdk.DefaultAsyncHttpxClient(trust_env=not (server.url and is_loopback(server.url))),
        )

    @abstractmethod
    def connect(self, **options: Any) -> Any:
        """The SDK's client."""

    @abstractmethod
    async def request(self, task: str, exchanges: Sequence[Exchange], images: Sequence[str]) -> Answer:
        """`images` are data URLs: each exchange's screen, and then the current one. It counts the tokens."""

    @abstractmethod
    def actions(self, name: str, arguments: Mapping[str, Any], frame: Frame) -> list[a.Action]:
        """Of one call. Empty if it only looks."""

    async def aclose(self) -> None:
        await self.client.close()

    def playing(self) -> AbstractAsyncContextManager[None]:
        return self.budget.episode()

    async def act(self, context: Context) -> Turn:
        before = [one for turn in context.turns for one in _exchanges(turn)]
        own, seen = list[Exchange](), context.observation
        pointer = [seen.pointer, *(point for turn in context.turns for point in a.points_of(turn.action))][-1]
        while True:
            answer = await self._ask(context.task.instruction, [*before, *own], seen)
            own.append(Exchange(seen, answer))
            action, problem = None, ""
            try:
                action = self._action(answer, self._builder.frame(seen.size, pointer), begun=bool(context.turns))
            except a.InvalidAction as error:
                problem = str(error)
            if action or problem or len(own) > _MOST_LOOKS:
                break
            seen = await context.desktop.glance() or seen
        reasoning = "\n".join(filter(None, (one.answer.reasoning for one in own)))
        text = "\n".join(filter(None, [reasoning, *(json.dumps(call, ensure_ascii=False) for call in answer.calls)]))
        prompt, action = Prompt("", "", (0, 0)), action or (None if problem else a.Wait())
        return Turn(seen, prompt, Reply(text), action, problem, self.name, reasoning, memory=own)

    def _action(self, answer: Answer, frame: Frame, *, begun: bool) -> a.Action | None:
        if not answer.calls:  # which is how these models usually say that they have finished
            if not begun:
                raise self.declined(f"it answered without acting: {answer.reasoning[:300]}")
            return a.Done()
        actions: list[a.Action] = []
        for call in answer.calls:
            name, arguments = call["name"], call["arguments"]
            if not isinstance(arguments, dict):
                raise a.InvalidAction("the arguments are not a JSON object")
            for action in [self._finish(arguments)] if name == FINISH else self.actions(name, arguments, frame):
                actions.append(action)
                frame = frame.after(action)
        return gestures.combined(actions) if actions else None

    def _finish(self, arguments: Mapping[str, Any]) -> a.Action:
        match arguments.get("status"):
            case "done":
                return a.Done(values.text(arguments.get("answer") or ""))
            case "impossible":
                return a.Fail()
            case "declined":
                raise self.declined("it declined the task")
        raise a.InvalidAction("the status must be done, impossible or declined")

    def expect(self, kind: type[T], reply: object) -> T:
        """The SDKs pass on whatever a server sends with status 200, such as a proxy's login page."""
        if not (isinstance(reply, kind) and getattr(reply, "id", None)):
            raise _NoReply("the answer is not a reply of this API")
        return reply

    def declined(self, why: str) -> Declined:
        return Declined(AGENT_FAULT, f"{self.server.model}: {self.server.quote(why)}")

    def cut_off(self, why: object) -> Fault:
        limit = f"policy.max_new_tokens={self.server.max_new_tokens}"
        return Fault(AGENT_FAULT, f"the reply of {self.server.model} broke off ({why}), with {limit}")

    async def _ask(self, task: str, exchanges: Sequence[Exchange], seen: Observation) -> Answer:
        """Waiting out a rate limit or an outage keeps the episode, and its tokens."""
        server, sdk, failing_since = self.server, self.sdk, 0.0
        images = [await self._image(screen) for screen in (*(one.screen for one in exchanges), seen)]
        for retry in count():
            pause = min(_LONGEST_PAUSE, server.retry_seconds * 2 ** min(retry, 20))
            async with self._in_flight:
                self.budget.check()
                try:
                    answer = await self.request(task, exchanges, images)
                except sdk.APIStatusError as error:
                    cause, pause = self._passing(error.response), max(pause, retry_after(error.response))
                except (sdk.APIError, json.JSONDecodeError, _NoReply) as error:
                    cause = self.server.quote(str(error))
                else:
                    self._answered_at = time.monotonic()
                    return answer
            failing_since = failing_since or time.monotonic()
            never_reached = self._answered_at is None and retry >= server.retries
            if never_reached or time.monotonic() + pause - failing_since > server.give_up_seconds:
                break
            if not retry:
                log.warning("%s: %s. Trying again.", self._address, cause)
            await asyncio.sleep(pause)
        if (self._answered_at or 0) > failing_since:
            raise Fault(AGENT_FAULT, f"{self._address} is up, but keeps failing on this turn: {cause}")
        raise UserError(
            f"{self._address} gives no reply: {cause}. Check the address, run again later, or raise "
            f"policy.give_up_seconds={server.give_up_seconds:g}."
        )

    def _passing(self, response: Any) -> str:
        """The cause of a refusal that may pass by itself. Any other is raised."""
        server, address = self.server, self._address
        answer = f"HTTP {response.status_code}, {self.server.quote(said(response))}"
        match refusal_of(response):
            case "busy":
                return answer
            case "key":  # not quoted, as vendors repeat part of the key
                raise UserError(
                    f"{address} refuses the key in {server.api_key_env} (HTTP {response.status_code}). "
                    f"Export one that may use policy.model={server.model}."
                )
            case "quota":
                raise UserError(f"{address} says that the account has no credit left ({answer}). Add some.")
            case "model" | "url":
                raise UserError(f"{address} does not serve policy.model={server.model} ({answer}). Check both.")
        if self._answered_at:
            raise Fault(AGENT_FAULT, f"{address} refuses this turn: {answer}")
        raise UserError(
            f"{address} refuses the request ({answer}). Choose a policy.model that has the computer tool, or change a "
            "field with +policy.extra_body.FIELD=VALUE; null leaves the field out."
        )

    @property
    def _address(self) -> str:
        return str(self.client.base_url).rstrip("/")

    async def _image(self, screen: Observation) -> str:
        size = self._builder.frame(screen.size).shown
        url: str = (await self._images.of(Picture(Prompt("", "", size), screen, size)))["image_url"]["url"]
        return url

    def fields(self, own: Item) -> Item:
        """A request's, as `policy.extra_body` changes them."""
        extra = self.server.extra_body
        added = {name: value for name, value in extra.items() if name not in own and value is not None}
        kept = {name: value for name in own if (value := extra.get(name, own[name])) is not None}
        return kept | {"extra_body": added}


def _exchanges(turn: Turn) -> list[Exchange]:
    """The turn knows best whether it was valid, as its desktop has had a say."""
    *looks, last = turn.memory
    return [*looks, replace(last, problem=turn.problem)]


def point(x: object, y: object, frame: Frame) -> a.Point:
    return ShownPixels().read(x, y, frame)


def not_done(problem: str) -> str:
    return f"Nothing in that reply was carried out: {problem}."
