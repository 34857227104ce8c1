"""One Windows Agent Arena VM behind the Desktop interface."""

import asyncio
import json
import logging
import time
from contextlib import suppress
from fnmatch import fnmatch
from typing import Any

from waa_rl.actions import Action, Fail, Wait
from waa_rl.actions.types import EXTRA_ACTIONS
from waa_rl.envs.addresses import Vm, server_address
from waa_rl.envs.base import Desktop
from waa_rl.envs.waa import scoring
from waa_rl.envs.waa.cleanup import CleanUp
from waa_rl.envs.waa.findings import reads_browser_profile
from waa_rl.envs.waa.from_template import TemplateEpisode, as_waa_task
from waa_rl.envs.waa.guest import Guest, Settling
from waa_rl.envs.waa.hooks import run_hook
from waa_rl.envs.waa.http import Server
from waa_rl.envs.waa.in_guest.task_check import CONFINED, FAILED, PASSED
from waa_rl.envs.waa.probes import ScorerKind, identify, scorer_kind
from waa_rl.envs.waa.settings import WaaSettings
from waa_rl.envs.waa.snapshot import Snapshot
from waa_rl.envs.waa.started import token_for
from waa_rl.envs.waa.tunnel import Tunnel
from waa_rl.episode import Fault, Observation, Task
from waa_rl.errors import UserError

log = logging.getLogger(__name__)

_PROBE_SECONDS = 5.0
_PATIENCE = 3  # Wait this many times env.quiet_seconds for a first reaction. An action with no effect takes that long.


class WaaDesktop(Desktop):
    extra_actions = EXTRA_ACTIONS
    _frame: Observation

    def __init__(self, vm: Vm, settings: WaaSettings) -> None:
        def server(url: str, token: str | None = None) -> Server:
            return Server(url, token, Tunnel(vm.ssh, settings.ssh_options, url) if vm.ssh else None)

        self.name = str(vm)
        self.lease_keys = server_address(vm, vm.server_url), server_address(vm, vm.evaluate_url)
        self.guest = Guest(server(vm.server_url), settings.request_timeout)
        self.scorer = server(vm.evaluate_url, token_for(vm))
        self.snapshot = Snapshot(self.scorer, self.name, settings.command_timeout)
        self.kind: ScorerKind = "waa_rl"
        self._vm = vm
        self._settings = settings
        self._clean_up = CleanUp(self.guest, self.name, settings)
        self._from_template: TemplateEpisode | None = None
        self._acted_at: float | None = None
        self._warned_of_foreground = False

    async def identify(self) -> dict[str, Any]:
        seconds = min(_PROBE_SECONDS, self._settings.request_timeout)
        probe = await identify(self.guest.server, self.scorer, seconds)
        self.kind = scorer_kind(probe)
        self.has_snapshot = self.snapshot.is_offered(probe)
        return probe

    async def probe(self) -> None:
        await self.identify()
        when = self._settings.restore_when
        if when != "needed" and not (self.has_snapshot or self._restore_command):
            raise UserError(
                f"env.restore_when={when}, but {self.name} has no snapshot. Start it with mode=vms, "
                "or set env.restore_command."
            )

    async def inspect(self) -> str:
        width, height = (await self.guest.screenshot()).size
        snapshot = ", with a snapshot" if self.has_snapshot else ""
        return f"{self.name} shows {width}x{height} and has the {self.kind} scorer{snapshot}"

    async def _still_there(self) -> dict[str, Any]:
        try:
            return await self.identify()
        except UserError as error:  # The settings were right when the run began, so the user is not to blame.
            raise Fault("protocol", str(error)) from None

    async def reset(self, task: Task) -> Observation:
        settings = self._settings
        self._from_template = as_waa_task(settings.library, task) if task.template and settings.library else None
        task = self._from_template.task if self._from_template else task
        probe = await self._wait_for_scorer()
        await self.guest.release()
        if not self.snapshot.is_fresh(probe):
            with self.snapshot.timing_clean_up():
                await self._clean_up.run()
        self._acted_at = None
        before = await self.guest.screenshot()
        # A launch returns before its window appears, so a set-up that has shown nothing yet gets the whole wait.
        # A template's set-up waits for its window itself.
        patience = settings.settle_seconds if task.spec.get("config") and not self._from_template else 0
        if patience:  # Neither the cursor nor a window that is still closing may be mistaken for the task's window.
            await self.guest.park_cursor(before.size)
            before = await self.guest.settled(before, Settling(settings.quiet_seconds, 0, settings.settle_seconds))
        await scoring.set_up(self.scorer, task, settings.scorer_timeout)
        await self.guest.park_cursor(before.size)
        settling = Settling(2 * settings.quiet_seconds, patience, settings.settle_seconds)
        self._frame = await self._live(await self.guest.settled(before, settling), "start")
        await self._check_start(self._frame)
        return self._frame

    async def attach(self, task: Task) -> Observation:
        await self.guest.answers()
        self._frame = await self._live(await self.guest.screenshot(), "start")
        return self._frame

    def instruction(self, task: Task) -> str:
        return (self._from_template.task if self._from_template else task).instruction

    async def _wait_for_scorer(self) -> dict[str, Any]:
        """Wait out any set-up or scoring that timed out here but still runs there, as it would disturb the episode."""
        deadline = time.monotonic() + self._settings.scorer_timeout
        while (probe := await self._still_there()).get("busy"):
            if time.monotonic() > deadline:
                raise Fault("timeout", "the scorer is still busy with an earlier request; restart it")
            await asyncio.sleep(min(1, self._settings.probe_seconds))
        return probe

    async def _check_start(self, frame: Observation) -> None:
        if not self._settings.blocking_windows:
            return
        title = await self.guest.foreground()
        if title is None and not self._warned_of_foreground:
            self._warned_of_foreground = True
            log.warning("%s does not tell which window is in front, so env.blocking_windows is not checked.", self.name)
        if title and any(fnmatch(title.lower(), pattern.lower()) for pattern in self._settings.blocking_windows):
            raise Fault("start", f"{title!r} blocks the first screen (env.blocking_windows)", frame)

    async def step(self, action: Action) -> Observation:
        settings = self._settings
        await self.step_unseen(action)
        settling = Settling(settings.quiet_seconds, _PATIENCE * settings.quiet_seconds, settings.settle_seconds)
        if settings.pause_seconds is not None:
            await asyncio.sleep(settings.pause_seconds)
            settling = Settling(0, 0, 0)
        self._frame = await self._live(await self.guest.settled(self._frame, settling))
        return self._frame

    async def step_unseen(self, action: Action) -> None:
        await self.guest.perform(action, self._frame.size)
        if not isinstance(action, Wait):
            self._acted_at = time.monotonic()

    async def glance(self) -> Observation:
        self._frame = await self._live(await self.guest.screenshot())
        return self._frame

    async def _live(self, frame: Observation, cause: str = "screenshot") -> Observation:
        settings = self._settings
        settling = Settling(settings.quiet_seconds, 0, settings.settle_seconds)
        return await self.guest.live(frame, settling, settings.blank_seconds, cause)

    async def score(self, task: Task, final_action: Action | None) -> float:
        episode, self.score_note = self._from_template, ""
        task = episode.task if episode else task
        await self.guest.release()  # evaluators press keys of their own
        if self._acted_at is not None and not isinstance(final_action, Fail) and reads_browser_profile(task):
            await asyncio.sleep(self._acted_at + self._settings.flush_seconds - time.monotonic())
        await self._live(await self.guest.screenshot())  # the display may have died while the agent thought
        reward = await scoring.score(self.scorer, self.kind, task, final_action, self._settings.scorer_timeout)
        if self.kind == "openadapt" and reward < 1:
            await self._still_there()  # that server reports a dead guest as an ordinary 0
        if episode is None:
            self.score_note = "" if reward >= 1 else scoring.why_unpaid(task, final_action)
            return reward
        self.score_note = episode.variant.wrong_ending(final_action) or await self._difference(episode, reward)
        if self.has_snapshot and self.snapshot.favours_clean_up():
            with suppress(Fault):  # The score stands, and the VM is then restored.
                self.needs_restore = await self.guest.run(episode.confinement) != CONFINED
        return 0.0 if self.score_note else reward

    async def _difference(self, episode: TemplateEpisode, reward: float) -> str:
        """Ask the guest why a template's check fails, as a scorer gives only a number and skips infeasible tasks."""
        if self.kind == "simulated":
            return "" if reward else "the embedded desktop cannot do a template's task"
        if reward and not episode.variant.infeasible:
            return ""
        said = await self.guest.run(episode.check) or ""
        if said.startswith(FAILED):
            return str(json.loads(said.removeprefix(FAILED)))
        if said != PASSED:
            raise Fault("score", f"the check of {episode.task.id} did not run in the guest")
        if not reward:
            raise Fault("score", f"the scorer gave {episode.task.id} 0, but its check holds now; a save may be late")
        return ""

    async def reboot(self) -> bool:
        return await self._run("reboot", self._vm.reboot_command or self._settings.reboot_command)

    async def restore(self) -> bool:
        if not self.has_snapshot:
            return await self._run("restore", self._restore_command)
        await self.snapshot.restore()
        return True

    @property
    def _restore_command(self) -> str | None:
        return self._vm.restore_command or self._settings.restore_command

    async def _run(self, purpose: str, command: str | None) -> bool:
        if command:
            log.info("Running the %s command for %s.", purpose, self.name)
            await run_hook(purpose, command, self._vm, self._settings.command_timeout)
        return bool(command)

    async def close(self) -> None:
        with suppress(Fault, TimeoutError):
            await asyncio.wait_for(self.guest.release(), _PROBE_SECONDS)
        await self.guest.server.close()
        await self.scorer.close()
