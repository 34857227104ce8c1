"""One discovery: it shares the desktops and the minutes between exploring and auditing, and keeps the record."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain, zip_longest
from pathlib import Path
from typing import NamedTuple

from waa_rl.authoring.capture.capturing import name_for
from waa_rl.authoring.capture.recording import Refusal
from waa_rl.authoring.discover.admitting import Admission
from waa_rl.authoring.discover.drafts import Draft, Drafter, Kind
from waa_rl.authoring.discover.effects import Effect, Findings, route_of
from waa_rl.authoring.discover.explorer import Explorer
from waa_rl.authoring.discover.record import Record
from waa_rl.authoring.discover.teacher import Teacher
from waa_rl.concurrency import gather_or_cancel
from waa_rl.config.schema import Config
from waa_rl.console import progress
from waa_rl.envs.linux import LinuxEnv
from waa_rl.envs.templates.params import hashed

_EXPLORING = 0.35  # of the time that is left. An audit takes about twice as long as finding its effect.
_FURTHER: dict[Kind, int] = {"reverse": 9, "joined": 2, "varied": 9}
"""Until all effects have been audited, one in so many gets each further kind of template.

Joined tasks need the most examples, and a split by effect can train on only half of them.
"""
_POLL_SECONDS, _SHOW_SECONDS = 0.05, 1.0


class _Work(NamedTuple):
    drafter: Drafter
    effect: Effect
    kinds: tuple[Kind, ...]


def _comes_early(effect: Effect, kind: Kind) -> bool:
    return hashed(effect.keys, kind) % _FURTHER[kind] == 0


class Discovery:
    def __init__(self, config: Config, env: LinuxEnv, folder: Path) -> None:
        self._env, self._folder = env, folder
        self._teacher: Teacher | None = None
        self.record = Record.read(folder)
        self._apps = [env.applications[name] for name in config.discover.names]
        for app in self._apps:
            self.record.keep_to(app)
        self._admission = Admission(config, env, folder, {entry["mark"] for entry in self.record.templates})
        self._explorers: list[Explorer] = []
        self._whole = 60 * config.discover.minutes
        self._began = time.monotonic() - self.record.seconds

    def _left(self) -> float:
        return self._whole - (time.monotonic() - self._began)

    async def run(self, teacher: Teacher | None) -> None:
        self._teacher, self.record.is_complete = teacher, False
        watching = asyncio.create_task(self._show_progress())
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(self._left()):
                    await self._discover()
                    self.record.is_complete = True
        finally:
            watching.cancel()
            self._save()

    async def _discover(self) -> None:
        self._explorers = await gather_or_cancel(
            Explorer.started(app, self._env, self._folder / "paths") for app in self._apps
        )
        while True:
            await self._explore(time.monotonic() + _EXPLORING * self._left())
            findings = [Findings(explorer) for explorer in self._explorers]
            for one in findings:
                self.record.note_dead_ends(one)
            drafters = await gather_or_cancel(map(self._drafter, findings))
            await self._admit(drafters, at_first=True)
            if not any(explorer.waiting for explorer in self._explorers):
                return await self._admit(drafters, at_first=False)

    async def _drafter(self, findings: Findings) -> Drafter:
        drafter = Drafter(findings)
        if self._teacher:
            groups = await self._teacher.groups(drafter.app.title, drafter.joinable)
            drafter.proposed = {first.keys: others for first, *others in groups}
        return drafter

    async def _explore(self, until: float) -> None:
        busy = Counter[Explorer]()

        async def work() -> None:
            while time.monotonic() < until:
                if ready := [explorer for explorer in self._explorers if explorer.waiting]:
                    explorer, started = min(ready, key=lambda one: one.seconds + busy[one]), time.monotonic()
                    busy[explorer] += 1
                    await explorer.try_next()
                    busy[explorer] -= 1
                    explorer.seconds += time.monotonic() - started
                    await asyncio.sleep(0)
                elif busy.total():  # The paths that are being played may show more.
                    await asyncio.sleep(_POLL_SECONDS)
                else:
                    return

        await gather_or_cancel(work() for _ in range(self._env.desktops_))

    async def _admit(self, drafters: list[Drafter], *, at_first: bool) -> None:
        """The applications take turns, and each one's effects come in random order, as the time may end at any."""

        def work_of(drafter: Drafter) -> Iterator[_Work]:
            for effect in sorted(drafter.effects, key=lambda effect: hashed(effect.keys)):
                further = [kind for kind in _FURTHER if not at_first or _comes_early(effect, kind)]
                if effect.keys in drafter.proposed:
                    further.insert(0, "joined")
                yield _Work(drafter, effect, ("route", "search", *further))

        # After a resume, the effects that have no template yet come first.
        every = filter(None, chain(*zip_longest(*map(work_of, drafters))))
        waiting = iter(sorted(every, key=lambda one: self.record.has_effect(one.drafter.app.name, one.effect)))

        async def work() -> None:
            for drafter, effect, kinds in waiting:
                for kind in kinds:
                    if kind == "route" or self.record.has_effect(drafter.app.name, effect):
                        await self._try(drafter, effect, kind)

        await gather_or_cancel(work() for _ in range(self._env.desktops_))

    async def _try(self, drafter: Drafter, effect: Effect, kind: Kind) -> None:
        app, record = drafter.app.name, self.record
        stem = record.name_of(app, effect, lambda taken: name_for(app, effect.label, taken))
        name = stem if kind == "route" else f"{stem}--{kind}"
        if record.has_tried(name):
            return
        makers: dict[Kind, Callable[[Effect], Draft | None]] = {
            "route": drafter.with_route,
            "search": drafter.without_route,
            "reverse": drafter.reverse,
            "varied": drafter.varied,
            "joined": drafter.joined,
        }
        try:
            if draft := makers[kind](effect):
                if self._teacher and len(draft.effects) == 1:  # Among several, an "on" could move to the wrong one.
                    draft = await self._teacher.reworded(draft)
                record.admit(name, app, draft, await self._admission.admit(name, draft, drafter))
        except Refusal as refusal:
            record.reject(name, app, route_of(effect.way.node.path), str(refusal))
        self._save()

    def _save(self) -> None:
        self.record.seconds = round(time.monotonic() - self._began, 1)
        for explorer in self._explorers:
            self.record.paths[explorer.app.name] = {"played": len(explorer.nodes), "waiting": explorer.waiting}
        self.record.write(self._folder)

    async def _show_progress(self) -> None:
        whole = max(1, round(self._whole))
        with progress("discovery, seconds", whole, min(whole, round(self.record.seconds)), last_line=False) as show:
            for second in range(whole):
                await asyncio.sleep(_SHOW_SECONDS)
                paths = sum(len(explorer.nodes) for explorer in self._explorers)
                found = f"{paths} paths, {len(self.record.effects)} effects, {len(self.record.templates)} templates"
                show(min(whole, round(whole - self._left())), found)
                if second % 10 == 0:  # The minutes that a killed run has used must count when it resumes.
                    self._save()
