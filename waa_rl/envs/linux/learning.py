"""Learns what a new application writes by itself, by starting and closing it a few times with nothing done."""

import asyncio
import base64
import hashlib
import os
import shutil
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from PIL import Image
from pydantic import TypeAdapter

from waa_rl.concurrency import gather_or_cancel
from waa_rl.console import say
from waa_rl.envs.apps import App, NoiseFacts
from waa_rl.envs.apps.app import ANY_GEOMETRY, FOLDERS
from waa_rl.envs.linux.home import home_files, mounts_in_home
from waa_rl.envs.linux.host import require_programs, require_sandbox
from waa_rl.envs.linux.idle_noise import SAMPLES, IdleRun, lasting_files, noise_in
from waa_rl.envs.linux.known_noise import known_noise
from waa_rl.envs.linux.launching import start_apps
from waa_rl.envs.linux.sandbox import Limits, Sandbox
from waa_rl.envs.linux.widgets import Widget, from_records, listing
from waa_rl.envs.state import databases
from waa_rl.envs.state.files import State, Stored, read_state, with_folders
from waa_rl.envs.state.noise import Noise
from waa_rl.envs.templates.documents import Document, Table
from waa_rl.envs.templates.sql import Database
from waa_rl.envs.templates.steps import TOP_WINDOW
from waa_rl.envs.templates.variant import write_files
from waa_rl.episode import Box, Fault
from waa_rl.errors import UserError
from waa_rl.files import cache_folder, read_json, write_atomic, write_json

_VERSION = 1
_SCREEN = 1280, 800
_WINDOWS: tuple[Box, ...] = (0, 0, 1024, 640), (130, 90, 770, 570), (256, 20, 1280, 800), (40, 160, 900, 760)
_SETTLE_SECONDS, _TIMEOUT = 15.0, 180.0
_MAX_LISTED = 600


@dataclass(frozen=True)
class Lesson:
    noise: NoiseFacts = field(default_factory=NoiseFacts)
    files: State = field(default_factory=dict)
    """What the application makes at its first start, and which every episode therefore begins with."""


class _Seen(NamedTuple):
    run: IdleRun
    screen: Image.Image
    widgets: list[Widget]


def learnt(app: App, endings: Collection[str], limits: Limits) -> Lesson:
    """The lesson is kept until the application's file or program changes. It is empty where that cannot run."""
    try:
        require_programs([app])
    except UserError:  # A run here will say so itself, and a remote job learns on its own machine.
        return Lesson()
    endings = sorted({one for one in endings if one and (app.takes(one) or not app.opens)} or app.opens.keys())
    endings = [one for one in endings if one != FOLDERS and "$" not in one]
    folder = cache_folder() / "apps" / f"{app.name}-{_mark(app, endings)}"
    if not (folder / "lesson.json").exists():
        require_sandbox()
        with ThreadPoolExecutor(1) as thread:  # This thread may be running an event loop already.
            thread.submit(asyncio.run, _learn(app, endings, limits, folder)).result()
    stored = read_json(folder / "lesson.json", 2**30)
    files = {path: None if data is None else Stored(base64.b64decode(data)) for path, data in stored["files"].items()}
    return Lesson(TypeAdapter(NoiseFacts).validate_python(stored["noise"]), dict(files))


def _mark(app: App, endings: Sequence[str]) -> str:
    words = [word for command in (app.command, *(one.command for one in app.services)) for word in command]
    programs = {shutil.which(word, os.F_OK) or "" for word in words if len(word) < 200}
    stamps = [(path, Path(path).stat().st_size, Path(path).stat().st_mtime_ns) for path in sorted(programs - {""})]
    profile = app.profile_files(ANY_GEOMETRY)
    facts = _VERSION, replace(app, profile=None), profile, endings, stamps
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:12]


def _samples(name: str, endings: Sequence[str]) -> State:
    """A file of each kind to open, which shows where the application keeps its recent files."""
    made: State = {".xlsx": Table({"Sheet1": {}}), ".docx": Document([])}
    made |= dict.fromkeys(databases.SUFFIXES, Database([("create table sample (name)", [])]))
    return {name + ending: made.get(ending, Stored(b"One line\n")) for ending in endings[:1]}


async def _learn(app: App, endings: Sequence[str], limits: Limits, folder: Path) -> None:
    say(f"{app.title} is new here. It is started a few times, to learn what it writes by itself.")
    known = known_noise([app.noise, NoiseFacts(mounts_in_home([app]))])
    try:
        bare = await gather_or_cancel(_idle(app, limits, known, window, {}, {}) for window in _WINDOWS[:2])
        made = lasting_files([seen.run for seen in bare], known)
        samples = [_samples(name, endings) for name in SAMPLES]
        pairs = zip(_WINDOWS[2:], samples, strict=True)
        later = await gather_or_cancel(_idle(app, limits, known, window, made, files) for window, files in pairs)
    except Fault as fault:
        raise UserError(f"{app.file}: {app.title} does not run in the sandbox: {fault.message}") from None
    noise = noise_in([seen.run for seen in bare], [seen.run for seen in later], made, known)
    folder.mkdir(parents=True, exist_ok=True)
    _show_first_start(bare[0], folder)
    files = {path: file and base64.b64encode(file.data).decode() for path, file in made.items()}
    write_json(folder / "lesson.json", {"noise": asdict(noise), "files": files})


async def _idle(app: App, limits: Limits, known: Noise, window: Box, made: State, opened: State) -> _Seen:
    start = with_folders(made | home_files(window, [app]) | opened)
    sandbox = Sandbox(_SCREEN, limits, _TIMEOUT, app.mounts)
    try:
        await sandbox.start()
        write_files(sandbox.home, start)
        await start_apps(sandbox, [app], list(opened), _SETTLE_SECONDS)
        screen, widgets = sandbox.screenshot(), from_records(await sandbox.call("widgets", parts=[]))
        meanwhile = set(read_state(str(sandbox.home), known.skipper(())))
        await sandbox.call("quit", limit=_SETTLE_SECONDS)
        await sandbox.stop()
        return _Seen(IdleRun(start, meanwhile, read_state(str(sandbox.home), known.skipper(()))), screen, widgets)
    finally:
        await sandbox.close()


def _show_first_start(seen: _Seen, folder: Path) -> None:
    seen.screen.save(folder / "first_screen.png")
    widgets = [widget for widget in seen.widgets if widget.role != TOP_WINDOW]
    write_atomic(folder / "widgets.txt", "".join(f"{widget.described()}\n" for widget in widgets))
    say(f"Its first screen: {folder / 'first_screen.png'}")
    if len(widgets) > 1:
        say(f"Its {len(widgets)} widgets are in {folder / 'widgets.txt'}: {listing(widgets)[:_MAX_LISTED]}")
    else:
        say("It has no accessibility tree, so an expert must aim at points, as in `click: {point: [0.5, 0.2]}`.")
