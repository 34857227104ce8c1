"""Cleans up between episodes, and checks the result, as the guest server answers 200 even when it failed."""

import ast
import json
import logging
import re
from fnmatch import fnmatchcase
from pathlib import PureWindowsPath

from waa_rl.envs.waa import commands
from waa_rl.envs.waa.guest import Guest
from waa_rl.envs.waa.in_guest import windows
from waa_rl.envs.waa.settings import WaaSettings
from waa_rl.episode import Fault
from waa_rl.errors import warn_once

log = logging.getLogger(__name__)

_NOT_REMOVED = re.compile(r"Failed to remove \((\[.*?['\"]\])\) (?:but|from) ")


class CleanUp:
    def __init__(self, guest: Guest, name: str, settings: WaaSettings) -> None:
        self._guest = guest
        self._name = name
        self._settings = settings
        self._lists_windows = False
        self._warned_of_windows = False
        self._warned_of_files = False

    async def run(self) -> None:
        """Close windows first, whatever the order in env.cleanup, as an open program locks its files."""
        if "close_all" in self._settings.cleanup:
            await self._close_windows()
        if "clear_task_files" in self._settings.cleanup:
            await self._clear_downloads()

    async def _ask(self, route: str) -> str:
        try:
            reply = await self._guest.clean_up(route, self._settings.request_timeout)
            await self._guest.answers()  # Closing every window can take the guest server down too.
        except Fault as fault:
            if "not supported" in fault.message.lower():  # on Linux, where no restart would help
                raise Fault("cleanup", f"this guest cannot do {route}; take it out of env.cleanup") from None
            advice = f"if this keeps happening, take {route} out of env.cleanup"
            raise Fault("cleanup", f"{route} failed or stopped the guest server: {fault.message}; {advice}") from None
        return reply

    async def _close_windows(self) -> None:
        await self._ask("close_all")
        seconds = self._settings.settle_seconds
        command = commands.end_windows(seconds, self._settings.spared_windows)
        output = await self._guest.run(command, seconds + windows.DYING_SECONDS + 2 * windows.TASKBAR_SECONDS)
        try:
            report = json.loads(output or "")
            killed, left, faults, warnings = (report[key] for key in ("killed", "left", "faults", "warnings"))
        except (ValueError, TypeError, KeyError):
            if self._lists_windows:
                raise Fault("cleanup", "the guest no longer lists its windows. Look at the VM, or reboot it") from None
            if not self._warned_of_windows:
                self._warned_of_windows = True
                log.warning("%s does not list its windows, so one that survives close_all goes unnoticed.", self._name)
            return
        self._lists_windows = True
        if killed:
            log.debug("Killed the programs of %s on %s.", killed, self._name)
        if left:
            raise Fault(
                "cleanup",
                f"the windows {left} stayed open and cannot be ended. Close them in the VM's viewer, set "
                "env.reboot_command, or name them in env.spared_windows",
            )
        if faults:
            raise Fault("cleanup", f"{', and '.join(map(str, faults))}. Look at the VM, or set env.reboot_command")
        for warning in warnings:
            warn_once(f"On {self._name}, {warning}.")

    async def _clear_downloads(self) -> None:
        left = await self._not_removed()
        if not left:
            return
        seconds = self._settings.settle_seconds
        await self._guest.run(commands.move_away(left, seconds), seconds)
        if stuck := await self._not_removed():
            raise Fault(
                "cleanup",
                f"clear_task_files failed to remove {', '.join(stuck)}, which cannot be moved either. End the program "
                "that holds it, set env.reboot_command, or name it in env.spared_files",
            )
        if not self._warned_of_files:
            self._warned_of_files = True
            log.warning(
                r"Moved %s to %%TEMP%%\waa_rl_leftovers on %s, as will be done with every folder left in Downloads. "
                "Name any that your tasks need in env.spared_files.",
                ", ".join(left),
                self._name,
            )

    async def _not_removed(self) -> list[str]:
        """Clear Downloads, and return the paths that stayed and should not have."""
        reply = await self._ask("clear_task_files")
        if "Failed to remove" not in reply:
            return []
        try:
            listed = _NOT_REMOVED.match(reply)
            paths = [str(path) for path in ast.literal_eval(listed[1] if listed else "")]
        except (ValueError, SyntaxError):
            raise Fault("cleanup", f"clear_task_files said {reply[:300]!r}. Empty Downloads in the VM") from None
        spared = [pattern.lower() for pattern in self._settings.spared_files]
        return [p for p in paths if not any(fnmatchcase(PureWindowsPath(p).name.lower(), name) for name in spared)]
