"""Writes a draft's template, and audits it."""

import asyncio
import hashlib
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

from waa_rl.authoring.audit import Entry, tries_for
from waa_rl.authoring.capture.capturing import with_template
from waa_rl.authoring.capture.recording import Refusal
from waa_rl.authoring.capture.writing import move_template, write_template
from waa_rl.authoring.discover.drafts import Draft, Drafter
from waa_rl.authoring.trials import CLEAN, Finding, Player, Try
from waa_rl.concurrency import gather_or_cancel
from waa_rl.config.schema import Config
from waa_rl.envs.linux import LinuxEnv
from waa_rl.envs.pool import Pool
from waa_rl.envs.state.files import State
from waa_rl.errors import UserError
from waa_rl.files import write_atomic

TEMPLATES = "templates"
_DRAFTS, _SCREENS = "drafts", "screens"
_PICTURED = {"first": "nothing", "last": "expert"}  # the trials whose screens the page shows
_MAX_NOTE = 300


def _mark(fields: dict[str, Any], files: State) -> str:
    """Equal for templates that start alike and are judged alike."""
    task = [fields.get(key) for key in ("app", "params", "open", "check", "allow")]
    return hashlib.sha256(repr((task, sorted(files.items(), key=lambda item: item[0]))).encode()).hexdigest()[:16]


class Admission:
    def __init__(self, config: Config, env: LinuxEnv, folder: Path, audited: set[str]) -> None:
        """`audited` has the marks of the templates that have passed before."""
        self._config, self._env, self._folder, self._audited = config, env, folder, audited
        self._desktops = asyncio.Semaphore(env.desktops_)  # Each audit has a pool of its own, and all share these.

    async def admit(self, name: str, draft: Draft, drafter: Drafter) -> Entry:
        """Move the template into `templates/` and return what is known of it, or raise Refusal."""
        path, refusal = self._folder / _DRAFTS / f"{name}.yaml", Refusal()
        for fields, files, params in drafter.templates(draft):
            write_template(path, fields, files, params)
            mark = _mark(fields, files)
            try:
                entry = await self._audit(path, name, is_known=mark in self._audited)
            except Refusal as error:
                refusal = error
            except UserError as error:
                refusal = Refusal(f"it makes no template: {str(error).removeprefix(f'{path}:').strip()[:_MAX_NOTE]}")
            else:
                self._audited.add(mark)
                file = move_template(path, self._folder / TEMPLATES).relative_to(self._folder)
                if draft.kind != "reverse":  # The exploration's picture shows the other direction.
                    picture = f"{_SCREENS}/{name}-change.png"
                    shutil.copyfile(draft.effects[-1].way.node.outcome.picture, self._folder / picture)
                    entry["screens"].insert(-1, picture)
                return {"file": str(file), "mark": mark} | entry
        raise refusal

    async def _audit(self, path: Path, name: str, *, is_known: bool) -> Entry:
        """Wrong attempts test a start and a check. If those are known to be sound, only the new expert is played."""
        env = with_template(self._env, path)
        (task,) = env.library.tasks()
        found: dict[str, Finding] = {}

        async def run(one: Try) -> None:
            async with self._desktops:
                finding = await one.run()
            if finding.verdict != CLEAN:
                why = (finding.fault or finding.note or f"it scored {finding.score}")[:_MAX_NOTE]
                raise Refusal(f'its audit says "{finding.verdict}" ({one.name}: {why})')
            if one.task.seed == tries[0].task.seed:
                found[one.name] = finding

        async with Pool(env) as pool:
            tries, _ = tries_for(replace(self._config, env=env), Player(pool), task)
            if is_known:
                tries = [one for one in tries if one.name == "expert"][:1]
            # Most rejections show in the expert's own episodes.
            await gather_or_cancel(run(one) for one in tries if one.name == "expert")
            await gather_or_cancel(run(one) for one in tries if one.name != "expert")
        (self._folder / _SCREENS).mkdir(exist_ok=True)
        screens = {f"{_SCREENS}/{name}-{end}.png": found[by].screen for end, by in _PICTURED.items() if by in found}
        for file, screen in screens.items():
            if screen:
                await asyncio.to_thread(write_atomic, self._folder / file, screen.png, durable=False)
        first, *others = env.phrasings(tries[0].task)
        facts = {"steps": len(found["expert"].actions), "trials": len(tries), "screens": list(screens)}
        return {"instruction": first, "rewordings": others} | facts
