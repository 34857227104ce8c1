"""The client of the guest server inside Windows, for screenshots, input and clean-up."""

import asyncio
import json
import time
from dataclasses import dataclass

from PIL import Image

from waa_rl.actions import types as a
from waa_rl.actions.held import NOTHING
from waa_rl.envs.screens import blank, same_state
from waa_rl.envs.waa import commands
from waa_rl.envs.waa.http import Server, retried
from waa_rl.episode import Fault, Observation
from waa_rl.limits import MAX_SCREENSHOT_BYTES

_TASKBAR_HEIGHT = 48
_POLL_SECONDS = 0.1
_MIN_SIDE = 64
_MAX_SCALING = 5  # Windows scales a display by 100% to 500%


@dataclass(frozen=True)
class Settling:
    quiet: float
    """The screen has settled once it has not changed for this many seconds."""
    patience: float
    """A screen that has not reacted at all gets this many seconds to begin."""
    limit: float


class Guest:
    def __init__(self, server: Server, seconds: float) -> None:
        self.server = server
        self.cursor: a.Point | None = None
        self._held = NOTHING
        self._seconds = seconds
        self._sizes: dict[a.Size, a.Size] = {}

    async def screenshot(self) -> Observation:
        return await retried(self._screenshot)

    async def _screenshot(self) -> Observation:
        answer = await self.server.call("GET", "/screenshot", self._seconds, limit=MAX_SCREENSHOT_BYTES)
        if answer.status != 200:
            raise Fault("screenshot", f"GET /screenshot gave {answer}")
        if not answer.body.endswith(b"IEND\xaeB`\x82"):
            raise Fault("screenshot", f"the screenshot is not a whole PNG ({len(answer.body)} bytes)")
        try:
            frame = await asyncio.to_thread(Observation, answer.body, cursor=self.cursor)
        except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
            raise Fault("screenshot", f"the screenshot cannot be decoded ({error})") from None
        width, height = frame.size
        frame.volatile = ((width * 3 // 4, height - min(_TASKBAR_HEIGHT, height // 16), width, height),)  # the tray
        return frame

    async def settled(self, before: Observation, settling: Settling) -> Observation:
        """Return the screen once it has stopped changing. The guest replies before the interface reacts."""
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

    async def live(self, frame: Observation, settling: Settling, seconds: float, cause: str) -> Observation:
        """Return `frame` if it looks like a working display. Otherwise look again for `seconds`, then raise Fault."""
        deadline = time.monotonic() + seconds
        while flaw := await self._flaw(frame):
            if time.monotonic() >= deadline:
                raise Fault(cause, f"{flaw} (env.blank_seconds is {seconds:g})", frame)
            await asyncio.sleep(_POLL_SECONDS)
            frame = await self.settled(frame, settling)
        return frame

    async def _flaw(self, frame: Observation) -> str | None:
        width, height = frame.size
        advice = "Look at the VM's display, and turn off its sleep and screen saver"
        if min(width, height) < _MIN_SIDE:
            return f"the screenshot is only {width}x{height}. {advice}"
        across, down = await self.desktop_size(frame.size)
        scaling = width / across
        if not 1 <= scaling <= _MAX_SCALING or abs(height / down - scaling) > 0.02 * scaling:
            self._sizes = {}  # it may have been measured in the middle of a change
            return f"the screenshot is {width}x{height}, but the desktop is {across}x{down}. {advice}"
        return f"the screen is one flat colour. {advice}" if await asyncio.to_thread(blank, frame) else None

    async def desktop_size(self, screenshot: a.Size) -> a.Size:
        """Return the screen's size in pyautogui, measuring it again whenever the screenshot's size changes."""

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
        command = commands.command(action, screenshot, await self.desktop_size(screenshot), self._held)
        if isinstance(action, a.KeyDown | a.MouseDown):  # it may take effect even if its answer is lost
            self._held = self._held.after(action)
        await self._execute(command, commands.added_seconds(action))
        self._held = self._held.after(action)
        if points := a.points_of(action):
            self.cursor = commands.off_corners(points[-1], screenshot)

    async def release(self) -> None:
        if self._held != NOTHING:
            await self._execute(commands.release_command(self._held))
            self._held = NOTHING

    async def park_cursor(self, screenshot: a.Size) -> None:
        """Move the cursor to the right edge, so that no episode starts with a trace of the last one's clicks."""
        width, height = await self.desktop_size(screenshot)
        await self._execute(commands.park_command((width - 2, height // 2)))
        self.cursor = (width - 2) * screenshot[0] // width, height // 2 * screenshot[1] // height

    async def _execute(self, command: str, more_seconds: float = 0) -> None:
        answer = await self.server.call("POST", "/execute_windows", self._seconds + more_seconds, {"command": command})
        if answer.status != 200 or answer.fields.get("status") != "success":
            raise Fault("action", f"POST /execute_windows gave {answer}")

    async def clean_up(self, route: str, seconds: float) -> str:
        answer = await self.server.call("POST", f"/setup/{route}", seconds, {})
        if answer.status != 200:
            raise Fault("cleanup", f"POST /setup/{route} gave {answer}")
        return answer.body.decode(errors="replace")

    async def answers(self) -> None:
        answer = await retried(lambda: self.server.call("GET", "/probe", self._seconds))
        if answer.status != 200:
            raise Fault("protocol", f"GET /probe gave {answer}")

    async def run(self, argv: list[str], more_seconds: float = 0) -> str | None:
        """Run a program that is safe to repeat, and return its output, or None if it failed."""
        seconds = self._seconds + more_seconds
        answer = await retried(lambda: self.server.call("POST", "/execute", seconds, {"command": argv}))
        ran = answer.status == 200 and answer.fields.get("returncode") == 0
        return str(answer.fields.get("output", "")) if ran else None

    async def foreground(self) -> str | None:
        """Return the front window's title, LogonUI.exe if Windows is locked, or None if the guest does not tell."""
        try:
            return str(json.loads(await self.run(commands.front_window()) or "") or "")
        except ValueError:
            return None
