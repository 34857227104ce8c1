"""`mode=capture`: someone does a task once, and it becomes an audited template."""

import asyncio
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from waa_rl.agents import Agent
from waa_rl.agents.person.agent import Person
from waa_rl.agents.person.opening import person_on_page
from waa_rl.agents.person.scores import Score, Scores
from waa_rl.authoring.audit import Entry, audit, write_page
from waa_rl.authoring.capture.capturing import Capture, Start, env_at, name_for, record_task, with_template
from waa_rl.authoring.capture.recording import Recording, Refusal
from waa_rl.authoring.capture.writing import move_template
from waa_rl.authoring.trials import CLEAN
from waa_rl.config.schema import EXPERT, CaptureConfig, Config
from waa_rl.console import duration, say
from waa_rl.envs.linux import LinuxEnv
from waa_rl.envs.state.files import Refused, read_state, suffix_of
from waa_rl.episode import Discarded, Fault
from waa_rl.errors import UserError, suggest
from waa_rl.files import read_json, write_json
from waa_rl.limits import MAX_INSTRUCTION
from waa_rl.modes.shared.agents import open_agent
from waa_rl.modes.shared.running import NEW_ADAPTER, PLAYING, RunMode
from waa_rl.modes.shared.sandboxes import local_sandboxes
from waa_rl.preflight.mode import Job
from waa_rl.preflight.plan import announce
from waa_rl.runs.migrate import FORMAT
from waa_rl.runs.run import Run
from waa_rl.runs.workload import Workload
from waa_rl.signals import cancel_on_signal

_TEMPLATES, _DRAFTS, _UNCLEAN = "templates", "drafts", "unclean"
_LIST = "captured.json"


def _listed(value: str | list[str] | None) -> list[str]:
    return [value] if isinstance(value, str) else list(value or ())


def start_of(settings: CaptureConfig) -> Start:
    """A single file goes into Documents and is opened. A folder stands for the episode's whole folder."""
    apps, opened = [name.casefold() for name in _listed(settings.app)], _listed(settings.open)
    if settings.files is None:
        return Start(apps, {}, opened)
    source = Path(settings.files).expanduser()
    if not source.exists():
        raise UserError(f"capture.files={settings.files} does not exist. Name a file, or a folder of files.")
    if source.is_dir():
        files = read_state(str(source), lambda path: path.rpartition("/")[2] in (".git", ".DS_Store"))
    else:
        found = read_state(str(source.parent), lambda path: not path.startswith(source.name) or "/" in path)
        files = {f"Documents/{source.name}": found[source.name]}
        opened = opened or list(files)
    if refused := {path: file.reason for path, file in files.items() if isinstance(file, Refused)}:
        raise UserError(f"capture.files: {min(refused)} cannot be set up, as {refused[min(refused)]}. Leave it out.")
    return Start(apps, files, opened)


class CaptureMode(RunMode):
    reads = *PLAYING, "capture", "tasks.variants", "trainer.eval_temperature"
    ignores = *NEW_ADAPTER, "wandb", "report", "record"

    def workload(self, config: Config) -> Workload:
        return Workload(plays=True)

    def check(self, config: Config) -> None:
        env, settings = local_sandboxes(config), config.capture
        if config.policy.kind == EXPERT:
            raise UserError("policy=expert has no script for a new task. Use policy=person, or a model.")
        if not settings.instruction.strip() and config.policy.kind != "person":
            raise UserError('A model needs to be told the task. Add capture.instruction="...", or use policy=person.')
        if len(settings.instruction) > MAX_INSTRUCTION:
            raise UserError(f"capture.instruction has over {MAX_INSTRUCTION} characters. Shorten it.")
        start = start_of(settings)
        env.require_known("capture.app", start.apps)
        platform = env.platform().narrowed(tuple(start.apps), {suffix_of(path) for path in start.open})
        given = *start.files, *platform.given_paths
        if absent := [path for path in start.open if path not in given]:
            hint = suggest(absent[0], given)
            raise UserError(f"capture.open={absent[0]} is not in capture.files.{hint} Give its path in that folder.")

    def describe(self, run: Run) -> dict[str, str]:
        settings = run.config.capture
        what = settings.instruction or "the page asks for one task after another"
        return {"tasks": "", "held out": "", "desktops": "", "capture": f"{', '.join(_listed(settings.app))}: {what}"}

    def show_plan(self, job: Job, run: Run) -> None:
        announce(job, run, None)

    def execute(self, job: Job, run: Run) -> None:
        announce(job, run, None)
        with run.recording_outcome():
            asyncio.run(_Session(run).run())


class _Session:
    def __init__(self, run: Run) -> None:
        assert isinstance(run.config.env, LinuxEnv)
        self._run, self._env, self._start = run, run.config.env, start_of(run.config.capture)
        self._scores = Scores()
        self._earlier: list[Entry] = read_json(run.path / _LIST) if (run.path / _LIST).exists() else []
        self._entries: list[Entry] = []
        self._one_at_a_time = asyncio.Lock()

    async def run(self) -> None:
        # An application that cannot start is named before the page opens.
        with tempfile.TemporaryDirectory() as folder:
            await env_at(self._start, self._env, Path(folder)).desktops()[0].probe()
        person, given = Person(self._scores, ("discard",), None), self._run.config.capture.instruction.strip()
        async with open_agent(self._run, lambda: person_on_page(self._run, person, says_what_is_kept=False)) as agent:
            with cancel_on_signal():
                working = []
                # The next task can be recorded while the last one is audited.
                while instruction := given or await person.ask_for_task():
                    if recording := await self._record(agent, person, instruction):
                        working.append(asyncio.create_task(self._finish(recording, person, self._draft(recording))))
                    if given:
                        break
                await asyncio.gather(*working)
        self._conclude()

    async def _record(self, agent: Agent, person: Person, instruction: str) -> Recording | None:
        temperature = self._run.config.trainer.eval_temperature
        while True:
            try:
                return await record_task(agent, self._env, self._start, instruction, temperature)
            except Discarded:
                continue
            except Fault as fault:
                self._entries.append({"instruction": instruction, "verdict": "refused", "reason": f"a fault ({fault})"})
                write_json(self._run.path / _LIST, self._earlier + self._entries)
                say(f"A fault ended the recording ({fault}).", "yellow")
                return None
            except UserError:
                if person.stopped:
                    return None
                raise

    def _draft(self, recording: Recording) -> Entry:
        taken = [entry.get("id", "") for entry in self._earlier + self._entries]
        taken += [path.stem for path in self._run.path.glob("*/*.yaml")]
        name = name_for(self._start.apps[0], recording.instruction, taken)
        entry: Entry = {"format": FORMAT, "id": name, "instruction": recording.instruction, "verdict": "unfinished"}
        self._entries.append(entry)
        try:
            Capture(recording, self._start, self._env).write_draft(self._run.path / _DRAFTS / f"{name}.yaml")
        except Refusal as refusal:
            entry |= {"verdict": "refused", "reason": str(refusal)}
        return entry

    async def _finish(self, recording: Recording, person: Person, entry: Entry) -> None:
        score = Score(recording.instruction, None, outcome="Making its template…")
        person.add_result(score)
        async with self._one_at_a_time:
            started = time.monotonic()
            try:
                if entry["verdict"] != "refused":
                    entry |= await self._template_from(recording, entry["id"])
            except (Refusal, Fault, UserError) as error:
                entry |= {"verdict": "refused", "reason": str(error).rstrip(".")}
            entry["seconds"] = round(time.monotonic() - started, 1)
        self._show(entry)
        write_json(self._run.path / _LIST, self._earlier + self._entries)
        score.reward = float(entry["verdict"] == CLEAN)
        score.outcome = f"Template {entry['id']}" if score.reward else f"No template, as {entry['reason']}"
        person.add_result(score)

    async def _template_from(self, recording: Recording, name: str) -> dict[str, Any]:
        """A template enters `templates/` only once its audit is clean, so that folder can be trained on as it is."""
        folder, capture = self._run.path, Capture(recording, self._start, self._env)
        path = folder / _UNCLEAN / f"{name}.yaml"
        await capture.write(folder / _DRAFTS / path.name, path)
        env = with_template(self._env, path)
        ((task, facts),) = env.catalogue()
        notes = [*capture.left_fixed, *facts["issues"], *env.local_tasks().warnings]
        found: Entry = {"domain": task.domain, "issues": []}
        await audit(replace(self._run.config, env=env), [task], {name: found}, folder)
        verdict = found["audit"]["verdict"]
        if verdict == CLEAN:
            path = move_template(path, folder / _TEMPLATES)
        reason = f"its audit is not clean: {'; '.join(found['issues'])}" if verdict != CLEAN else ""
        return found | {"verdict": verdict, "reason": reason, "template": str(path.relative_to(folder)), "notes": notes}

    def _show(self, entry: Entry) -> None:
        if "template" in entry:
            say((self._run.path / entry["template"]).read_text())
        for note in entry.get("notes", ()):
            say(f"Note: {note.rstrip('.')}.", "yellow")
        if entry["verdict"] == CLEAN:
            trials = f"{len(entry['audit']['trials'])} trials, {duration(entry['seconds'])}"
            say(f"The audit is clean ({trials}): {self._run.path / entry['template']}", "bold")
        else:
            say(f'No template for "{entry["instruction"]}", as {entry["reason"]}.', "yellow")

    def _conclude(self) -> None:
        folder, clean = self._run.path, sum(entry["verdict"] == CLEAN for entry in self._entries)
        self._run.write_summary(captured=len(self._entries), clean=clean)
        if page := write_page(folder, [entry for entry in self._earlier + self._entries if "audit" in entry]):
            say(f"Screens: {page}")
        if clean:
            apps = f" env.apps={self._env.apps}" if self._env.apps else ""
            use = f"experiments=overnight env=linux policy=smolvlm{apps} env.templates={folder / _TEMPLATES}"
            say(f"{clean} of {len(self._entries)} task(s) became templates. To teach them: {use}", "bold")
        elif self._entries:
            raise UserError(f"No template was made, as {self._entries[-1]['reason']}.")


MODE = CaptureMode()
