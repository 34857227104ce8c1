"""A new sandbox for each episode, behind the Desktop interface."""

import asyncio
from collections.abc import Sequence
from functools import partial

from waa_rl.actions.types import EXTRA_ACTIONS, Action, Point, Wait
from waa_rl.concurrency import off_loop, uninterrupted
from waa_rl.envs.base import Desktop
from waa_rl.envs.linux.apps import APPS, apps_of, launch_command
from waa_rl.envs.linux.expert import Script
from waa_rl.envs.linux.home import window_box, write_home
from waa_rl.envs.linux.host import require_programs, require_sandbox
from waa_rl.envs.linux.inputs import calls
from waa_rl.envs.linux.labels import labels_of
from waa_rl.envs.linux.sandbox import HOME, Sandbox
from waa_rl.envs.linux.settings import LinuxSettings
from waa_rl.envs.linux.widgets import Widget, find, from_records, parts_named
from waa_rl.envs.templates import Target, Variant
from waa_rl.episode import Fault, Label, Observation, Task

_START_SECONDS = 15.0  # the least that an application is given to draw its first screen


class LinuxDesktop(Desktop):
    extra_actions = EXTRA_ACTIONS
    _variant: Variant
    _script: Script

    def __init__(self, name: str, settings: LinuxSettings) -> None:
        self.name = name
        self._settings = settings
        self._running: Sandbox | None = None

    @property
    def _sandbox(self) -> Sandbox:
        if self._running is None:
            raise Fault("sandbox", f"no episode is running on {self.name}")
        return self._running

    def _apps(self) -> list[str]:
        tasks = self._settings.local_tasks()
        return sorted(
            {app for task in tasks.train + tasks.held_out for app in apps_of(self._settings.variant_of(task))}
        )

    async def probe(self) -> None:
        require_programs(self._apps())
        await asyncio.to_thread(require_sandbox)

    async def inspect(self) -> str:
        await self.probe()
        return f"{self.name} can run {', '.join(APPS[app].title for app in self._apps())} in a sandbox"

    async def reset(self, task: Task) -> Observation:
        await self.close()
        settings = self._settings
        self._variant = variant = settings.variant_of(task)
        self._script, self.finished = Script(variant.expert), False
        require_programs(apps_of(variant))
        self._running = Sandbox(settings.screen(), settings.disk_mb, settings.request_timeout)
        await self._sandbox.start()
        await off_loop(partial(self._furnish, task), inline=False)
        arguments = [f"{HOME}/{path}" for path in variant.open] or APPS[variant.app].blank
        command = [*launch_command(variant.app), *arguments]
        await self._sandbox.call("start", command=command, limit=max(settings.settle_seconds, _START_SECONDS))
        return await self._observation()

    def _furnish(self, task: Task) -> None:
        settings, home = self._settings, self._sandbox.home
        try:
            write_home(home, window_box(settings.screen(), settings.window_shift, f"{task.id} {task.seed}"))
            self._variant.write(home)
        except OSError as error:
            limit = f"env.disk_mb={settings.disk_mb}"
            raise Fault("setup", f"the files of {task.id} cannot be written ({error.strerror}; {limit})") from error

    async def step(self, action: Action) -> Observation:
        await self.step_unseen(action)
        self.finished = await self._sandbox.call("look", limit=self._settings.settle_seconds)
        return await self._observation()

    async def step_unseen(self, action: Action) -> None:
        if isinstance(action, Wait):
            await asyncio.sleep(action.seconds)
        else:
            await self._sandbox.call("act", calls=calls(action, APPS[self._variant.app].key_seconds))

    async def glance(self) -> Observation:
        await self._sandbox.call("look", limit=0)
        return await self._observation()

    async def _observation(self) -> Observation:
        sandbox = self._sandbox
        return await off_loop(lambda: Observation(sandbox.screenshot()), inline=False)

    async def widgets(self) -> list[Widget]:
        """Every widget that can be seen, in the order of the accessibility tree. Cells and words are among them."""
        return from_records(await self._sandbox.call("widgets", parts=None))

    async def labels(self) -> list[Label]:
        return labels_of(await self.widgets())

    async def _widgets_for(self, targets: Sequence[Target], *, covered_too: bool = False) -> list[Widget]:
        records = await self._sandbox.call("widgets", parts=parts_named(targets)) if targets else []
        return from_records(records, covered_too=covered_too)

    async def expert(self, task: Task) -> Action | None:
        return self._script.next_action(await self._widgets_for(self._script.targets))

    def expert_reasoning(self) -> str:
        return self._script.reasoning

    def expert_places(self) -> dict[str, Point]:
        return self._script.places

    async def score(self, task: Task, final_action: Action | None) -> float:
        sandbox, variant = self._sandbox, self._variant
        limit = max(self._settings.settle_seconds, _START_SECONDS)
        try:
            await sandbox.call("look", limit=limit, last=True)
            crash_page = [Target(text=text) for text in APPS[variant.app].crash_pages]
            widgets = await self._widgets_for([*variant.shows, *crash_page], covered_too=True)
            if any(find(target, widgets) for target in crash_page):
                raise Fault("crash", f"a page of {APPS[variant.app].title} crashed")
            if any(path.startswith(".") and path != "." for path in variant.reads):
                await sandbox.call("quit", limit=limit)
            await sandbox.stop()  # so that nothing changes HOME while it is read
            unseen = [target for target in variant.shows if not find(target, widgets)]
            return await off_loop(partial(self._judge, final_action, unseen), inline=False)
        finally:
            await self.close()

    def _judge(self, final_action: Action | None, unseen: Sequence[Target]) -> float:
        variant, home = self._variant, self._sandbox.home
        reward = variant.score(home, final_action, shown=not unseen)
        if reward or self._script.lost:
            self.score_note = self._script.lost
        elif unseen:
            self.score_note = f"the last screen shows no {unseen[0]}"
        else:
            self.score_note = (
                variant.failure(home) or "it ends with the wrong answer, or the wrong one of DONE and FAIL"
            )
        return reward

    async def close(self) -> None:
        sandbox, self._running = self._running, None
        if sandbox:
            await uninterrupted(sandbox.close())
