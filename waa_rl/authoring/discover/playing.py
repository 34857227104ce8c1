"""Plays one path in a fresh sandbox. Each outcome is stored, so that a resumed discovery plays no path twice."""

import asyncio
import base64
import gzip
import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from waa_rl.authoring.capture.capturing import Start, env_at
from waa_rl.authoring.capture.recording import Recording
from waa_rl.authoring.discover import moves, samples
from waa_rl.authoring.discover.moves import Move, Moves
from waa_rl.authoring.discover.screens import Screen
from waa_rl.envs.linux import LinuxDesktop, LinuxEnv
from waa_rl.envs.linux.widgets import from_records
from waa_rl.envs.state.files import State, Stored, suffix_of
from waa_rl.episode import Fault, Observation
from waa_rl.files import write_atomic

_MOST_DIALOGS = 3


@dataclass(frozen=True)
class Outcome:
    screen: Screen
    """The screen after the path's last move."""
    picture: Path
    ending: Moves = ()
    """The moves that then confirmed its dialogs and saved the document."""
    recording: Recording | None = None
    """The states before and after. It is None if the path ended in an open menu, or in a fault."""
    fault: str = ""


class PathPlayer:
    def __init__(self, start: Start, env: LinuxEnv, folder: Path) -> None:
        self.start, self._folder = start, folder
        self._env = env_at(start, env, folder)
        # One variant serves all paths, so the window is always in one place and stored points stay right.
        self._task = self._env.local_tasks().train[0]
        self._variant = self._env.variant_of(self._task)
        self._first: Screen | None = None

    async def outcome(self, path: Moves) -> Outcome:
        """The empty path must be asked for first."""
        facts = self._task.fingerprint, self._env.screen(), [one.action for move in path for one in move.inputs]
        file = self._folder / f"{hashlib.sha256(repr(facts).encode()).hexdigest()[:16]}.json.gz"
        picture = file.with_name(file.name.replace(".json.gz", ".png"))
        if file.exists():
            return self._read(path, json.loads(gzip.decompress(file.read_bytes())), picture)
        for _ in range(self._env.retries + 1):
            try:
                record = await self._play(path, picture)
            except Fault as fault:
                last = fault
            else:
                await asyncio.to_thread(write_atomic, file, gzip.compress(json.dumps(record).encode(), 1))
                return self._read(path, record, picture)
        return Outcome(Screen([]), picture, fault=str(last))

    async def _play(self, path: Moves, picture: Path) -> dict[str, Any]:
        desktop = LinuxDesktop("explorer", self._env)

        async def make(move: Move) -> Observation:
            return [await desktop.step(one.action) for one in move.inputs][-1]

        try:
            seen = await desktop.reset(self._task)
            for move in path:
                seen = await make(move)
            screens = [await desktop.widget_records(None if not path else [samples.WORD])]
            await asyncio.to_thread(lambda: write_atomic(picture, seen.png, durable=False))
            screen = Screen(from_records(screens[0]))
            if not path or screen.menu:
                return {"screens": screens}
            while len(screens) <= _MOST_DIALOGS and (button := self._confirming(screen, path, len(screens))):
                await make(button)
                screens.append(await desktop.widget_records([]))
                screen = Screen(from_records(screens[-1]))
            if self._saves(path, Screen(from_records(screens[0])), screen):
                await make(moves.SAVE)
            return {"screens": screens, **self._difference(await desktop.last_state())}
        finally:
            await desktop.close()

    def _confirming(self, screen: Screen, path: Moves, number: int) -> Move | None:
        """The move that keeps what was done. `number` counts the screens since the path, from 1."""
        assert self._first is not None
        last = path[-1]
        is_a_filled_form = number == 1 and last.kind in moves.ENTERING and not (last.kind == "form" and last.label)
        if screen.is_web_page and not is_a_filled_form:
            return None
        move = moves.confirming(screen) if screen.is_web_page or screen.is_dialog(self._first) else None
        return None if move and screen.is_web_page and move.label.casefold() == "delete" else move

    def _saves(self, path: Moves, after_path: Screen, last: Screen) -> bool:
        """A setting may change how files are saved, so nothing is saved after a choice in a dialog of settings."""
        assert self._first is not None
        is_of_settings = after_path.is_dialog(self._first) and after_path.has("page tab") and path[0].kind != "select"
        return any(map(suffix_of, self.start.open)) and not (is_of_settings or last.is_dialog(self._first))

    def _difference(self, state: State) -> dict[str, Any]:
        start = self._variant.start
        own = {path: file for path, file in state.items() if path not in start or start[path] != file}
        written = {
            path: file and [base64.b64encode(file.data).decode(), file.permissions]
            for path, file in own.items()
            if file is None or isinstance(file, Stored)
        }
        return {"written": written, "gone": sorted(start.keys() - state.keys())}

    def _read(self, path: Moves, record: dict[str, Any], picture: Path) -> Outcome:
        screens = [Screen(from_records(records)) for records in record["screens"]]
        self._first = self._first or screens[0]
        if "written" not in record:
            return Outcome(screens[0], picture)
        ending = [move for n, screen in enumerate(screens[:-1], 1) if (move := self._confirming(screen, path, n))]
        ending += [moves.SAVE] if self._saves(path, screens[0], screens[-1]) else []
        before = self._variant.start
        after = {name: file for name, file in before.items() if name not in record["gone"]}
        after |= {name: file and Stored(base64.b64decode(file[0]), file[1]) for name, file in record["written"].items()}
        recording = Recording("", [], "done", before, after, self._variant.platform.noise, "")
        return Outcome(screens[0], picture, tuple(ending), recording)
