"""The guest server inside Windows: the screen, input, and clearing up between episodes."""

import asyncio
import json
import time
from dataclasses import dataclass

from PIL import Image

from waa_rl.actions import types as a
from waa_rl.envs.screens import same_state
from waa_rl.envs.waa import commands
from waa_rl.envs.waa.http import Server, retried
from waa_rl.episode import Fault, Observation

_SCREENSHOT_LIMIT = 64 * 2**20
_TASKBAR_HEIGHT = 48
_POLL_SECONDS = 0.1


@dataclass(frozen=True)
class Settling:
    quiet: float
    """Settled means unchanged for this long..."""
    patience: float
    """...but a screen that has not reacted at all gets this long to begin."""
    limit: float


class Guest:
    def __init__(self, server: Server, seconds: float) -> None:
        self.server = server
        self.pointer: a.Point | None = None
        self._seconds = seconds
        self._sizes: dict[a.Size, a.Size] = {}

    async def screenshot(self) -> Observation:
        return await retried(self._screenshot)

    async def _screenshot(self) -> Observation:
        answer = await self.server.call("GET", "/screenshot", self._seconds, limit=_SCREENSHOT_LIMIT)
        if answer.status != 200:
            raise Fault("screenshot", f"GET /screenshot gave {answer}")
        if not answer.body.endswith(b"IEND\xaeB`\x82"):
            raise Fault("screenshot", f"the screenshot is not a whole PNG ({len(answer.body)} bytes)")
        try:
            frame = await asyncio.to_thread(Observation, answer.body, pointer=self.pointer)
        except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
            raise Fault("screenshot", f"the screenshot cannot be decoded ({error})") from None
        width, height = frame.size
        frame.volatile = ((width * 3 // 4, height - min(_TASKBAR_HEIGHT, height // 16), width, height),)  # the tray
        return frame

    async def settled(self, before: Observation, settling: Settling) -> Observation:
        """The screen once it has stopped changing. The guest replies before the interface reacts."""
        started = changed_at = time.monotonic()
        frame = await self.screenshot()
        reacted = not await asyncio.to_thread(same_state, before, frame)
        looked_at = started
        while time.monotonic() - started < settling.limit:
            if looked_at - changed_at >= settling.quiet and (reacted or looked_at - started >= settling.patience):
                break
            await asyncio.sleep(min(_POLL_SECONDS, settling.quiet))
            looked_at = time.monotonic()
            previous, frame = frame, await self.screenshot()
            if not await asyncio.to_thread(same_state, previous, frame):
                reacted, changed_at = True, looked_at
        return frame

    async def desktop_size(self, screenshot: a.Size) -> a.Size:
        """The size in which pyautogui takes coordinates, measured again whenever the screenshot's changes."""

        async def ask() -> a.Size:
            answer = await self.server.call("POST", "/screen_size", self._seconds, {})
            match answer.status, answer.fields:
                case 200, {"width": int(width), "height": int(height)} if min(width, height) > 2:
                    return width, height
            raise Fault("protocol", f"POST /screen_size gave {answer}")

        if screenshot not in self._sizes:
            self._sizes = {screenshot: await retried(ask)}
        return self._sizes[screenshot]

    async def perform(self, action: a.Action, screenshot: a.Size) -> None:
        typing = commands.typing_seconds(action.text) if isinstance(action, a.Type) else 0
        await self._execute(commands.command(action, screenshot, await self.desktop_size(screenshot)), typing)
        if points := a.points_of(action):
            self.pointer = commands.off_corners(points[-1], screenshot)

    async def park_pointer(self, screenshot: a.Size) -> None:
        """At the right edge, so that no episode starts with a trace of the last one's final click."""
        width, height = await self.desktop_size(screenshot)
        await self._execute(commands.move_command((width - 2, height // 2)))
        self.pointer = (width - 2) * screenshot[0] // width, height // 2 * screenshot[1] // height

    async def _execute(self, command: str, more_seconds: float = 0) -> None:
        answer = await self.server.call("POST", "/execute_windows", self._seconds + more_seconds, {"command": command})
        if answer.status != 200 or answer.fields.get("status") != "success":
            raise Fault("action", f"POST /execute_windows gave {answer}")

    async def clean_up(self, route: str, seconds: float) -> None:
        answer = await self.server.call("POST", f"/setup/{route}", seconds, {})
        if answer.status != 200:
            raise Fault("cleanup", f"POST /setup/{route} gave {answer}")

    async def _output_of(self, argv: list[str]) -> str | None:
        answer = await retried(lambda: self.server.call("POST", "/execute", self._seconds, {"command": argv}))
        ran = answer.status == 200 and answer.fields.get("returncode") == 0
        return str(answer.fields.get("output", "")) if ran else None

    async def foreground(self) -> str | None:
        """What is in front: LogonUI.exe when Windows is locked, else a window's title. None if unknown."""
        if "logonui.exe" in (await self._output_of(commands.LOCK_SCREEN_QUERY) or "").lower():
            return "LogonUI.exe"
        try:
            return str(json.loads(await self._output_of(commands.TITLE_QUERY) or "") or "")
        except ValueError:
            return None
