"""The desktop of `env=linux`, which starts a new sandbox for each episode."""

import asyncio
from collections.abc import Sequence
from functools import partial
from itertools import chain
from typing import Any

from waa_rl.actions.types import EXTRA_ACTIONS, Action, Point, Wait
from waa_rl.concurrency import off_loop, uninterrupted
from waa_rl.envs.apps import App
from waa_rl.envs.linux.expert import Script
from waa_rl.envs.linux.home import home_files, window_box
from waa_rl.envs.linux.hooks import Hooks
from waa_rl.envs.linux.host import require_programs, require_sandbox
from waa_rl.envs.linux.inputs import calls
from waa_rl.envs.linux.labels import labels_of
from waa_rl.envs.linux.launching import needed_apps, offered_apps, start_apps
from waa_rl.envs.linux.sandbox import Sandbox
from waa_rl.envs.linux.settings import LinuxSettings
from waa_rl.envs.linux.widgets import Widget, find, from_records, parts_named, shown_instead
from waa_rl.envs.state.files import State
from waa_rl.envs.templates import Target, Variant
from waa_rl.envs.templates.env import TemplateDesktop
from waa_rl.envs.templates.library import window_seed
from waa_rl.envs.templates.variant import Result, write_files
from waa_rl.episode import Fault, Label, Observation, Task

_START_SECONDS = 15.0  # An application gets at least this long to draw its first screen.


class LinuxDesktop(TemplateDesktop):
    extra_actions = EXTRA_ACTIONS
    _variant: Variant
    _apps: list[App]
    _hooks: Hooks
    _script: Script
    _rivals: list[Target]
    """The variant's rival windows that were not open at the start. Leaving one open costs the reward."""

    def __init__(self, name: str, settings: LinuxSettings) -> None:
        self.name = name
        self._settings = settings
        self._running: Sandbox | None = None

    @property
    def _sandbox(self) -> Sandbox:
        if self._running is None:
            raise Fault("sandbox", f"no episode is running on {self.name}")
        return self._running

    async def probe(self) -> None:
        require_programs(self._settings.needed_apps)
        await asyncio.to_thread(require_sandbox)

    async def inspect(self) -> str:
        await self.probe()
        return f"{self.name} can run {', '.join(app.title for app in self._settings.needed_apps)} in a sandbox"

    async def reset(self, task: Task) -> Observation:
        await self.close()
        settings = self._settings
        self._variant = variant = settings.variant_of(task)
        self._script = Script(variant.expert)
        self.finished, self.result = False, None
        self._apps = [settings.applications[name] for name in variant.apps]
        require_programs(needed_apps(settings.applications, variant.apps, variant.files))
        offered = offered_apps(settings.applications, variant.apps)
        mounts = [path for app in offered for path in app.mounts]
        window = window_box(settings.screen(), settings.window_shift, f"{task.id} {window_seed(task)}")
        home = variant.platform.files | home_files(window, offered)
        self._hooks = Hooks(variant, mounts, settings.request_timeout)
        if variant.setup:
            own = variant.files if variant.originals is None else variant.originals
            self._variant = variant = variant.after_setup(await self._hooks.set_up(variant.setup, home | own))
            home = {}
        self._running = Sandbox(settings.screen(), settings.limits(), settings.request_timeout, mounts)
        await self._sandbox.start()
        await off_loop(partial(self._write_home, task, home | variant.files), inline=False)
        await start_apps(self._sandbox, self._apps, variant.open, self._long_limit)
        first = from_records(await self._records(variant.rivals), without=None)
        self._rivals = [target for target in variant.rivals if not find(target, first)]
        return await self._observation()

    @property
    def _long_limit(self) -> float:
        return max(self._settings.settle_seconds, _START_SECONDS)

    def _write_home(self, task: Task, files: State) -> None:
        try:
            write_files(self._sandbox.home, files)
        except OSError as error:
            limit = f"env.disk_mb={self._settings.disk_mb}"
            raise Fault("setup", f"the files of {task.id} cannot be written ({error.strerror}; {limit})") from error

    async def step(self, action: Action) -> Observation:
        await self.step_unseen(action)
        self.finished = await self._sandbox.call("look", limit=self._settings.settle_seconds)
        return await self._observation()

    async def step_unseen(self, action: Action) -> None:
        if isinstance(action, Wait):
            await asyncio.sleep(action.seconds)
        else:
            await self._sandbox.call("act", calls=calls(action, max(app.key_seconds for app in self._apps)))

    async def glance(self) -> Observation:
        await self._sandbox.call("look", limit=0)
        return await self._observation()

    async def _observation(self) -> Observation:
        sandbox = self._sandbox
        return await off_loop(lambda: Observation(sandbox.screenshot()), inline=False)

    async def widgets(self) -> list[Widget]:
        """List every visible widget, including cells and words, in the order of the accessibility tree."""
        return from_records(await self.widget_records(None))

    async def widget_records(self, parts: list[str] | None) -> list[dict[str, Any]]:
        """The widgets as plain data. `parts` names the only cells and words that are wanted."""
        records: list[dict[str, Any]] = await self._sandbox.call("widgets", parts=parts)
        return records

    async def labels(self) -> list[Label]:
        return labels_of(await self.widgets())

    async def _records(self, targets: Sequence[Target]) -> list[dict[str, Any]]:
        return await self.widget_records(parts_named(targets)) if targets else []

    async def expert(self, task: Task) -> Action | None:
        return self._script.next_action(from_records(await self._records(self._script.targets)))

    def expert_reasoning(self) -> str:
        return self._script.reasoning

    def expert_erred(self) -> bool:
        return self._script.is_mistake

    @property
    def expert_lost(self) -> str:
        """What the expert looked for, if it has given up."""
        return self._script.lost

    def expert_places(self) -> dict[str, Point]:
        return self._script.named_points

    async def score(self, task: Task, final_action: Action | None) -> float:
        variant = self._variant
        try:
            records = await self._last_widgets()
            failure = variant.wrong_ending(final_action) or self._wrong_screen(records)
            if not failure:
                state = await self.last_state()
                failure = await off_loop(partial(variant.failure, state), inline=False)
                if variant.verify and not failure:
                    failure = await self._hooks.failure(variant.verify, state)
                widgets = from_records(records, without=None) if variant.shows else []
                shown = frozenset((widget.role, widget.name, widget.text) for widget in widgets)
                self.result = Result(state, shown, variant)
            self.score_note = "; ".join(filter(None, (failure, self._script.lost)))
            return float(not failure)
        finally:
            await self.close()

    async def last_state(self) -> State:
        """Close the applications, and read what they have left."""
        await self._sandbox.call("quit", limit=self._long_limit)  # Many settings are written only now.
        await self._sandbox.stop()  # Nothing may change HOME while it is read.
        return await off_loop(partial(self._variant.read, self._sandbox.home), inline=False)

    async def _last_widgets(self) -> list[dict[str, Any]]:
        await self._sandbox.call("look", limit=self._long_limit, last=True)
        crash_pages = {Target(text=text): app for app in self._apps for text in app.crash_pages}
        records = await self._records([*chain(*self._variant.shows), *crash_pages])
        for target, app in crash_pages.items():
            if find(target, from_records(records, without=None)):
                raise Fault("crash", f"a page of {app.title} crashed")
        return records

    def _wrong_screen(self, records: list[dict[str, Any]]) -> str | None:
        seen, everything = from_records(records, without="hidden"), from_records(records, without=None)
        for choices in self._variant.shows:
            if not any(find(target, seen) for target in choices):
                if any(find(target, everything) for target in choices):
                    return f"{choices[0]} is under another window"
                return f"the last screen shows no {choices[0]}{shown_instead(choices[0], seen)}"
        opened = next((target for target in self._rivals if find(target, everything)), None)
        return f"not asked for: {opened} is open too" if opened else None

    async def close(self) -> None:
        sandbox, self._running = self._running, None
        if sandbox:
            await uninterrupted(sandbox.close())
