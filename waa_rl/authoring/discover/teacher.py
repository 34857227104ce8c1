"""A language model that rewords instructions, and says which settings belong in one task. It never writes a check."""

import logging
import re
from collections.abc import Sequence
from dataclasses import replace

from waa_rl.agents.base import AgentStopped
from waa_rl.agents.budget import TokenBudget
from waa_rl.agents.chat_client import ChatClient
from waa_rl.authoring.discover.drafts import VALUE, Draft
from waa_rl.authoring.discover.effects import Effect
from waa_rl.authoring.discover.rewording import FREE_WORDS, asks_the_same
from waa_rl.episode import Fault

log = logging.getLogger(__name__)

_REWORDINGS, _MOST_JOINED, _MOST_GROUPS = 3, 4, 8
_VALUE_AS_SHOWN = "{value}"
_LIST_MARK = re.compile(r"^\s*(?:\d+[.):]|[-*•])\s+")
_REWORD = """\
Write this request in {count} other ways, one on each line, and write nothing else.
Copy every name and value exactly, and keep them in their order. Ask for nothing more and nothing less.
Any word that you add must be one of these: {words}.

{instruction}"""
_GROUP = """\
These are settings of {title}. Name up to {groups} groups of 2 to {size} that a person would change together for one \
purpose. Write one group on each line, as numbers with commas between them, and write nothing else.

{settings}"""


class Teacher:
    def __init__(self, client: ChatClient, budget: TokenBudget) -> None:
        self._client, self._budget = client, budget
        self._has_stopped = False

    async def greet(self) -> None:
        """A wrong address or key should show before the exploring, and not after it."""
        await self._lines("Say OK.")

    async def reworded(self, draft: Draft) -> Draft:
        """The draft with those of the teacher's wordings that surely ask for the same."""
        shown, words = draft.instruction.replace(VALUE, _VALUE_AS_SHOWN), ", ".join(sorted(FREE_WORDS))
        lines = await self._lines(_REWORD.format(count=_REWORDINGS, words=words, instruction=shown))
        offered = dict.fromkeys(line.replace(_VALUE_AS_SHOWN, VALUE) for line in lines)
        kept = [one for one in offered if asks_the_same(draft.instruction, one, draft.labels)]
        return replace(draft, rewordings=[one for one in kept if one != draft.instruction][:_REWORDINGS])

    async def groups(self, title: str, effects: Sequence[Effect]) -> list[list[Effect]]:
        if len(effects) < 2:
            return []
        numbered = {str(number): effect for number, effect in enumerate(effects, 1)}
        settings = "\n".join(f"{number}: {effect.label}" for number, effect in numbered.items())
        lines = await self._lines(_GROUP.format(title=title, groups=_MOST_GROUPS, size=_MOST_JOINED, settings=settings))
        named = (dict.fromkeys(re.findall(r"\w+", line)) for line in lines)
        valid = [group for group in named if group.keys() <= numbered.keys() and 2 <= len(group) <= _MOST_JOINED]
        return [[numbered[number] for number in group] for group in valid[:_MOST_GROUPS]]

    async def _lines(self, question: str) -> list[str]:
        """The tasks are whole without a teacher, so the discovery goes on if it gives no answer."""
        if self._has_stopped:
            return []
        try:
            self._budget.check()
            completion = await self._client.complete({"messages": [{"role": "user", "content": question}]}, {})
        except (AgentStopped, Fault) as error:
            self._has_stopped = isinstance(error, AgentStopped)
            log.warning("The discovery goes on without the teacher's answer. %s", error)
            return []
        if usage := completion.usage:
            self._budget.count(usage.prompt_tokens or 0, usage.completion_tokens or 0)
        reply = completion.reply(self._client.server.max_new_tokens, xml=False)
        lines = reply.text.rpartition("</think>")[2].splitlines()
        return [" ".join(_LIST_MARK.sub("", line).split()) for line in (lines[:-1] if reply.truncated else lines)]
