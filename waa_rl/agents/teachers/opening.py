"""A vendor's model: what its settings can tell, and opening it."""

from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from importlib.util import find_spec

from waa_rl.agents import Agent
from waa_rl.agents.served import check_address, counting_tokens, server_of
from waa_rl.agents.teachers.base import Teacher
from waa_rl.config.schema import VENDORS, Config
from waa_rl.errors import UserError
from waa_rl.models.prompt_builder import PromptBuilder
from waa_rl.runs.run import Run


def check_teacher(config: Config) -> None:
    policy = config.policy
    if config.launch.name == "local" and not find_spec(VENDORS[policy.kind]):
        raise UserError(f"policy={policy.kind} needs its vendor's SDK. Install it: pip install -e '.[{policy.kind}]'")
    check_address(config, key_needed=not (policy.url or config.dry_run))


@asynccontextmanager
async def teacher(run: Run) -> AsyncIterator[Agent]:
    policy, vendor = run.config.policy, _class(run.config.policy.kind)
    with counting_tokens(run, policy) as budget:
        async with aclosing(vendor(server_of(policy), PromptBuilder.of(policy), budget)) as agent:
            yield agent


def _class(kind: str) -> type[Teacher]:
    if kind == "claude":
        from waa_rl.agents.teachers.claude import Claude

        return Claude
    from waa_rl.agents.teachers.openai import OpenAI

    return OpenAI
