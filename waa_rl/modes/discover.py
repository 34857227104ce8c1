"""`mode=discover`: explores applications, and turns each lasting change that it finds into audited templates."""

import asyncio
import re
import shlex
from collections.abc import Iterator
from contextlib import aclosing, contextmanager
from dataclasses import replace
from pathlib import Path

from waa_rl.agents.chat_client import ChatClient
from waa_rl.agents.served import check_address, counting_tokens, server_of
from waa_rl.authoring.discover.admitting import TEMPLATES
from waa_rl.authoring.discover.discovery import Discovery
from waa_rl.authoring.discover.record import Record
from waa_rl.authoring.discover.teacher import Teacher
from waa_rl.config.schema import Config, PolicyConfig
from waa_rl.console import duration, say
from waa_rl.envs.linux import LinuxEnv
from waa_rl.envs.linux.host import require_programs, require_sandbox
from waa_rl.errors import UserError
from waa_rl.modes.shared.running import RunMode
from waa_rl.modes.shared.sandboxes import local_sandboxes
from waa_rl.modes.shared.teachers import named_teacher
from waa_rl.preflight.mode import Job
from waa_rl.runs.run import Run
from waa_rl.signals import cancel_on_signal

_TEACHER_TOKENS = 1024


def check_discovery(config: Config) -> LinuxEnv:
    env = local_sandboxes(config)
    env.require_known("discover.apps", config.discover.names)
    _teacher_of(config)
    return env


def _teacher_of(config: Config) -> PolicyConfig | None:
    name, settings = config.discover.teacher, config.discover.teacher_settings
    if name is None:
        if settings:
            raise UserError("discover.teacher_settings would not be used. Add discover.teacher=endpoint.")
        return None
    policy = named_teacher("discover", name, {"max_new_tokens": _TEACHER_TOKENS} | settings, config)
    if policy.kind != "endpoint" or not (policy.url and policy.model.strip()):
        raise UserError(
            "The teacher of a discovery is a model on an OpenAI-compatible chat server. Set discover.teacher=endpoint "
            "+discover.teacher_settings.url=URL +discover.teacher_settings.model=NAME."
        )
    with _in_the_teachers_terms():
        check_address(replace(config, policy=policy), key_needed=policy.api_key_env != PolicyConfig.api_key_env)
    return policy


@contextmanager
def _in_the_teachers_terms() -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(re.sub(r"\bpolicy\.(?=\w)", "discover.teacher_settings.", str(error))) from None


def say_plan(config: Config) -> None:
    env = check_discovery(config)
    titles = ", ".join(env.applications[name].title for name in config.discover.names)
    say(f"Discovering tasks in {titles}, on {env.desktops_} desktop(s), for at most {config.discover.minutes:g} min.")


class Discover(RunMode):
    reads = "discover", "env", "seed", "tasks.variants"

    def __init__(self, resumed_in: Path | None = None) -> None:
        """`resumed_in` is the directory of a larger run that this one is part of."""
        self._resumed_in = resumed_in

    def check(self, config: Config) -> None:
        check_discovery(config)

    def show_plan(self, job: Job, run: Run) -> None:
        say_plan(job.config)

    def execute(self, job: Job, run: Run) -> None:
        config, env = job.config, check_discovery(job.config)
        require_programs([env.applications[name] for name in config.discover.names])
        require_sandbox()
        say_plan(config)
        own = self._resumed_in or run.path
        say(f"If it is stopped, the same command with hydra.run.dir={shlex.quote(str(own))} goes on.")
        discovery = Discovery(config, env, run.path)
        with run.recording_outcome():
            try:
                asyncio.run(_until_stopped(discovery, run))
            finally:
                page = discovery.record.write_page(run.path)
            run.write_summary(effects=len(discovery.record.effects), templates=len(discovery.record.templates))
            _conclude(discovery.record, run)
        say(f"The tasks, their screens and what was rejected: {page}")


async def _until_stopped(discovery: Discovery, run: Run) -> None:
    with cancel_on_signal():
        if (policy := _teacher_of(run.config)) is None:
            return await discovery.run(None)
        with _in_the_teachers_terms(), counting_tokens(run, policy) as budget:
            async with aclosing(ChatClient(server_of(policy))) as client:
                teacher = Teacher(client, budget)
                await teacher.greet()
                await discovery.run(teacher)


def _conclude(record: Record, run: Run) -> None:
    if not record.templates:
        fix = "Record its tasks with mode=capture" if record.is_complete else "Raise discover.minutes"
        raise UserError(f"No task was admitted; {run.path / 'report.html'} says what was tried. {fix}.")
    on_files = sum(effect["on"] == "files" for effect in record.effects)
    found = f"{len(record.effects)} effect(s), {on_files} of them on files, gave {len(record.templates)} template(s)"
    say(f"{found} in {duration(record.seconds)}: {run.path / TEMPLATES}", "bold")
    if not record.is_complete:
        say("More is left to try. Raise discover.minutes, and run the command again in the same directory.")


MODE = Discover()
