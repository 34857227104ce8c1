"""From a recording to a template whose expert is paid on new variants."""

import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from waa_rl.agents import Agent
from waa_rl.agents.expert import Expert
from waa_rl.authoring.capture.aiming import expert_steps
from waa_rl.authoring.capture.change import Effect, allowed, check_of, effect_of
from waa_rl.authoring.capture.parameters import Data, Parameter, Parameters, candidates
from waa_rl.authoring.capture.recording import Recording, Refusal, record
from waa_rl.authoring.capture.writing import inline_form, write_template
from waa_rl.authoring.trials import Player
from waa_rl.concurrency import gather_or_cancel
from waa_rl.envs.linux import LinuxEnv
from waa_rl.envs.pool import Pool
from waa_rl.envs.state.databases import is_database
from waa_rl.envs.state.files import State, suffix_of
from waa_rl.envs.templates.template import FORMAT
from waa_rl.errors import UserError
from waa_rl.limits import MAX_STEPS

_NO_CHECK = {"the-check-is-still-to-be-written": "exists"}
_FIXED = Parameters((), Data({}))
_NAME_WORDS = 5


@dataclass(frozen=True)
class Start:
    """What each recording begins with."""

    apps: Sequence[str]
    files: State
    open: Sequence[str]

    def fields(self, instruction: str, params: Parameters = _FIXED) -> dict[str, Any]:
        return {
            "format": str(FORMAT),
            "app": self.apps[0] if len(self.apps) == 1 else list(self.apps),
            "instruction": params.asked(" ".join(instruction.split())),
            "params": params.as_written(),
            "files": {},
            "open": [params.asked(path) for path in self.open] if len(self.open) != 1 else params.asked(self.open[0]),
        }


def name_for(app: str, instruction: str, taken: Sequence[str]) -> str:
    stem = "-".join([app, *re.findall("[a-z0-9]+", instruction.lower())[:_NAME_WORDS]])[:80]
    return next(name for name in (stem, *(f"{stem}-{n}" for n in range(2, len(taken) + 3))) if name not in taken)


def env_at(start: Start, env: LinuxEnv, folder: Path) -> LinuxEnv:
    """An env whose one template sets the start up."""
    write_template(folder / "start.yaml", start.fields("Do the task.") | {"check": _NO_CHECK}, start.files, _FIXED)
    return with_template(env, folder / "start.yaml")


def with_template(env: LinuxEnv, path: Path) -> LinuxEnv:
    return replace(env, templates=str(path), task_ids=[], eval_task_ids=[])


async def record_task(agent: Agent, env: LinuxEnv, start: Start, instruction: str, temperature: float) -> Recording:
    with tempfile.TemporaryDirectory() as folder:
        return await record(agent, env_at(start, env, Path(folder)), instruction, 0, temperature)


class Capture:
    def __init__(self, recording: Recording, start: Start, env: LinuxEnv) -> None:
        self._recording, self._start, self._env = recording, start, env
        self.left_fixed: list[str] = []
        """The values that could not become parameters, each with the reason."""

    def write_draft(self, path: Path) -> None:
        """The start and the steps, with no check. It is kept whatever becomes of the recording."""
        if not self._recording.acts:
            raise Refusal("it has no action, and so changed nothing")
        steps = expert_steps(self._recording.acts, _FIXED)
        fields = self._start.fields(self._recording.instruction) | {"check": _NO_CHECK, "expert": steps}
        write_template(path, fields, self._start.files, _FIXED)

    async def write(self, draft: Path, path: Path) -> None:
        """Write the template with as many parameters as work. Raises Refusal if it does not work with none."""
        recording = self._recording
        if recording.ending in ("fail", "max_steps"):
            raise Refusal("it was given up" if recording.ending == "fail" else f"it took {MAX_STEPS - 1} steps")
        if not recording.changes():
            raise Refusal("it changed nothing that lasts. Save the work before you finish")
        replay = await record(Expert(), with_template(self._env, draft), recording.instruction, 1)
        if replay.lost:
            raise Refusal(f"it does not replay: {replay.lost[:500]}")
        effect = effect_of(recording, replay)
        changed = {change.path: recording.before.get(change.path) for change in effect.asked}
        # The application's own data is written into the template if the instruction names some of it.
        own = {name: file for name, file in changed.items() if file and (name[0] != "." or is_database(file.data))}
        files = own | self._start.files
        inline = {name: file for name, file in files.items() if file and inline_form(name, file, _FIXED)}
        data = Data(dict.fromkeys(files) | inline)
        await self._choose(candidates(recording, data) or self._file_name(), effect, files, data, path)

    def _file_name(self) -> list[Parameter]:
        """With no other parameter, the name of the opened file still gives variants that can be held out."""
        stems = [Path(path).stem for path in self._start.open if suffix_of(path)]
        return [Parameter(stem, is_in_files=True) for stem in stems[:1]]

    async def _choose(self, wanted: list[Parameter], effect: Effect, files: State, data: Data, path: Path) -> None:
        async def problem_with(chosen: list[Parameter]) -> str | None:
            self._write(Parameters(chosen, data), effect, files, path)
            return await _unpaid(with_template(self._env, path))

        if not (problem := await problem_with(wanted)):
            return
        if not wanted or (problem := await problem_with([])):
            raise Refusal(f"it does not replay: {problem}")
        kept: list[Parameter] = []
        for parameter in wanted:
            for form in dict.fromkeys((parameter, replace(parameter, siblings=()))):
                if not (problem := await problem_with([*kept, form])):
                    kept.append(form)
                    break
            else:
                self.left_fixed.append(f"{parameter.value} stays fixed, because with another value {problem}")
        self._write(Parameters(kept, data), effect, files, path)

    def _write(self, params: Parameters, effect: Effect, files: State, path: Path) -> None:
        recording = self._recording
        fields = self._start.fields(recording.instruction, params) | {
            "check": check_of(recording, effect, params),
            "allow": allowed(recording, effect),
            "expert": expert_steps(recording.acts, params),
        }
        write_template(path, fields, files, params)


async def _unpaid(env: LinuxEnv) -> str | None:
    """Say why the expert earns nothing on some variant of the env's template, or return None."""
    try:
        task = env.local_tasks().train[0]
        variants = [env.variant(task, 100 + number, held_out=number == 0) for number in range(3)]
    except UserError as error:
        return str(error)
    async with Pool(env) as pool:
        findings = await gather_or_cancel(map(Player(pool).played, variants))
    return next((f"the expert earns 0: {(one.fault or one.note)[:300]}" for one in findings if not one.score), None)
