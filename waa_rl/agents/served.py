"""Checks a served model's settings, and tries its server before any episode is played."""

import logging
import re
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, asynccontextmanager, contextmanager
from dataclasses import asdict, fields, replace
from typing import cast
from urllib.parse import urlsplit

from PIL import Image

from waa_rl.actions import Click
from waa_rl.actions.dialects.spaces import ShownPixels
from waa_rl.actions.types import Size
from waa_rl.agents import Agent, Context
from waa_rl.agents.budget import TokenBudget, Tokens
from waa_rl.agents.chat_client import ChatClient, Server
from waa_rl.agents.endpoint import IMAGE_SETTINGS, THINKING, EndpointAgent, image_part
from waa_rl.config.schema import Config, PolicyConfig
from waa_rl.config.shipped import presets
from waa_rl.console import say
from waa_rl.envs import Desktop
from waa_rl.envs.addresses import endpoint, is_loopback
from waa_rl.episode import Fault, Observation, Reply, Task, Turn
from waa_rl.errors import UserError
from waa_rl.files import check_format, read_json
from waa_rl.models import memory
from waa_rl.models.families import GENERIC, by_dialect
from waa_rl.models.prompt_builder import PromptBuilder
from waa_rl.models.source import ModelSource
from waa_rl.runs.migrate import FORMAT
from waa_rl.runs.run import Run
from waa_rl.runs.run_directory import TOKENS

log = logging.getLogger(__name__)

_USUAL_SCREEN = 1440, 900  # WAA's
_OLLAMA_PORT = 11434
_TRIAL = Task("trial", "Click the middle of the screen.")


def server_of(policy: PolicyConfig) -> Server:
    return Server(**{field.name: getattr(policy, field.name) for field in fields(Server)})


def check_served(config: Config) -> None:
    policy = config.policy
    if not policy.url:
        raise UserError("policy=endpoint needs the server's address. Set policy.url=http://HOST:PORT/v1.")
    check_address(config, key_needed=policy.api_key_env != PolicyConfig.api_key_env)
    if not policy.model.strip():
        raise UserError("policy=endpoint needs the model's name on the server. Set policy.model=NAME.")
    if policy.load_in_4bit:
        raise UserError("policy.load_in_4bit=true: a served model is quantised by its server. Leave it out.")
    source = ModelSource(policy)
    if source.family.build and not source.builder:
        raise UserError(
            f"policy.url={policy.url} would show {policy.model} the tiny model's prompt. Add policy=endpoint, or the "
            "model's own preset."
        )
    own = source.own_family
    if own and policy.dialect not in (own.dialect_name, GENERIC.dialect_name):
        log.warning(
            "By its name, %s writes policy.dialect=%s, and it will be read as %s. Unless it was trained on that, its "
            "clicks may miss: use policy=endpoint, with no dialect.",
            *(policy.model, own.dialect_name, policy.dialect),
        )
    elif source.family is GENERIC and policy.dialect == GENERIC.dialect_name and not source.trained_prompt:
        log.warning(
            "No family is known for %s, so it is asked for policy.dialect=calls, with coordinates from 0 to 1. If it "
            "was trained on another dialect, name that one: %s.",
            *(policy.model, ", ".join(name for name in by_dialect() if name != policy.dialect)),
        )


def check_address(config: Config, *, key_needed: bool) -> None:
    """Check the server's URL and API key. No message repeats a value that may be a key."""
    policy, url = config.policy, config.policy.url or ""
    usual = presets("policy")[policy.kind].get("api_key_env", PolicyConfig.api_key_env)
    export = f"Export the key as {usual}."
    if re.search("[@?]", url):
        raise UserError(f"policy.url holds a login or a query, and the run's files would keep it. Remove it. {export}")
    try:
        if url:
            endpoint(url)
    except ValueError:
        raise UserError(f"policy.url={url} is not an address. Write it as http://HOST:PORT/v1.") from None
    if not re.fullmatch(r"[A-Z_][A-Z\d_]*", policy.api_key_env):
        raise UserError(f"policy.api_key_env takes the name of a variable, in capitals, and never a key. {export}")
    key = server_of(policy).key
    if not key and key_needed:
        if policy.api_key_env == usual:
            raise UserError(f"policy={policy.kind} needs an API key. {export}")
        raise UserError("The variable that policy.api_key_env names is not set. Export it, or leave the setting out.")
    if not re.fullmatch(r"[!-~]*", key):
        raise UserError(f"{policy.api_key_env} holds a space or a character that no key has. Export the key again.")
    if key and urlsplit(url).scheme == "http" and not is_loopback(url):
        log.warning("The key in %s goes to %s unencrypted. Use https, or an SSH tunnel.", policy.api_key_env, url)
    if config.launch.name != "local" and url and is_loopback(url):
        log.warning("The job runs on another machine, so policy.url=%s means a server on that machine.", url)


@asynccontextmanager
async def served_agent(run: Run) -> AsyncIterator[Agent]:
    policy = run.config.policy
    async with aclosing(ChatClient(server_of(policy))) as client:
        try:
            await _try_out(run.config, client)
        except Fault as fault:
            raise UserError(f"The model server failed a trial request. {fault.message}. Read its log.") from None
        with counting_tokens(run, policy) as budget:
            yield EndpointAgent(PromptBuilder.of(policy), client, policy.image_processor, run.record_prompt, budget)


@contextmanager
def counting_tokens(run: Run, policy: PolicyConfig) -> Iterator[TokenBudget]:
    """Yield the run's token budget. Its count is stored in the run directory, so it survives a resume."""
    path = run.path / TOKENS
    stored = read_json(path) if path.exists() else {"format": FORMAT}
    check_format(stored.pop("format", None), FORMAT, path)
    spent = Tokens(**stored)
    try:
        yield TokenBudget(policy.token_budget, spent, lambda spent: run.write(TOKENS, asdict(spent)))
    finally:
        if spent.requests:
            say(f"Tokens: {spent.input:,} in ({spent.cached:,} cached), {spent.output:,} out.")


async def _try_out(config: Config, client: ChatClient) -> None:
    """Send an episode's longest prompt, which is the last of those that have the most screenshots."""
    policy, builder = config.policy, PromptBuilder.of(config.policy)
    size = config.env.screen() or _USUAL_SCREEN
    screen, click = Observation(Image.new("RGB", size, "grey")), Click(size[0] // 2, size[1] // 2)
    past = replace(Turn.scripted(screen, click, "trial"), reply=Reply(builder.render(click, size)))
    steps = max(reversed(range(config.env.max_steps)), key=builder.screens_after)
    turns, temperature = (past,) * steps, config.trainer.eval_temperature
    context = Context(_TRIAL, turns, screen, (), temperature, cast(Desktop, None))
    trial = TokenBudget(None, Tokens(), lambda spent: None)
    reply = (await EndpointAgent(builder, client, policy.image_processor, budget=trial).act(context)).reply
    if policy.token_budget and not trial.spent.total:
        raise UserError("This server reports no tokens, so policy.token_budget could not hold. Leave it out.")
    if reply.truncated:
        log.warning(
            "A trial reply was cut off at policy.max_new_tokens=%d. If the model reasons at length, raise that.",
            policy.max_new_tokens,
        )
    elif reply.text.rstrip().endswith("</think>"):
        log.warning(
            "A trial reply was all reasoning, which holds no action. If the model does not reason, serve it without "
            "--reasoning-parser."
        )
    if THINKING in client.dropped and builder.family.may_think:
        log.warning(
            "This server does not take %s, so its own default decides whether the model thinks first. Set that in the "
            "server, or give its own field in policy.extra_body.",
            THINKING,
        )
    if IMAGE_SETTINGS in client.dropped:
        log.warning(
            "This server does not take policy.image_processor, so it prepares images as the model's files say, and "
            "the model may see them otherwise than in training. Start vLLM with --trust-request-mm-kwargs."
        )
    if urlsplit(policy.url or "").port == _OLLAMA_PORT:
        log.warning(
            "Port %d is Ollama's. It drops the oldest messages, which hold the task, from a prompt that is longer than "
            "its context: start it with OLLAMA_CONTEXT_LENGTH=%d or more. It also ignores our switch for thinking "
            "(docs/reference/endpoint.md).",
            *(_OLLAMA_PORT, memory.turn_tokens(config)),
        )
    listed = await client.models()
    if listed and policy.model not in listed:
        log.warning(
            "The server answers to policy.model=%s, but lists only %s. Check that it runs the model that you mean.",
            *(policy.model, ", ".join(listed[:10])),
        )
    if isinstance(builder.family.dialect.space, ShownPixels) and policy.pixel_multiple > 1:
        await _warn_if_resized(policy, client, builder.frame(size).shown)


async def _warn_if_resized(policy: PolicyConfig, client: ChatClient, shown: Size) -> None:
    """Warn if the server resizes screenshots: one more row of patches should cost exactly one more row of tokens."""
    width, height = shown
    unit, counts = policy.pixel_multiple, []
    for size in (shown, (width, max(unit, height - unit))):
        messages = [{"role": "user", "content": [image_part(Image.new("RGB", size)), {"type": "text", "text": "OK?"}]}]
        usage = (await client.complete({"messages": messages}, {})).usage
        counts.append(usage.prompt_tokens if usage else None)
    if counts[0] and counts[1] and counts[0] - counts[1] != width // unit:
        log.warning(
            "By its token counts, the server resizes our %dx%d screenshots, so clicks in policy.dialect=%s will miss. "
            "Let it take %d pixels (vLLM: --mm-processor-kwargs), or change policy.max_pixels to suit it.",
            *(width, height, policy.dialect, width * height),
        )
