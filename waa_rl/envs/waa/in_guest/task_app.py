"""An application's own state on Windows, which is some registry keys and AppData folders.

Its first episode on a VM starts and closes it twice. What that leaves is saved, and is put back before every episode.
What differs between the two is noise.
"""

from __future__ import annotations

import base64
import glob
import hashlib
import json
import shutil
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from waa_rl.envs.state.compare import compare
from waa_rl.envs.state.files import State, Stored, read_state
from waa_rl.envs.state.noise import Noise
from waa_rl.envs.state.settings import are_settings
from waa_rl.envs.templates.checks import APPDATA, REGISTRY
from waa_rl.envs.waa.in_guest.opening import await_window, launch, program_of, put_in_front
from waa_rl.envs.waa.in_guest.task_files import PRIVATE
from waa_rl.envs.waa.in_guest.window_list import dll, open_windows, wait_until

_CLOSING_SECONDS = 10
_WM_CLOSE, _SYNCHRONIZE = 0x10, 0x100000
_PLACES = (40, 30, 700, 500), (160, 120, 820, 560)

Values = dict[str, dict[str, tuple[int, Any]]]
"""For each registry key, the type and the data of each value. Binary data is in hex."""


def _winreg() -> Any:
    return import_module("winreg")  # This module is also read on Linux, which has none.


def _as_json(data: object) -> object:
    return {"hex": data.hex()} if isinstance(data, bytes) else data


def _from_json(data: object) -> object:
    return bytes.fromhex(data["hex"]) if isinstance(data, dict) else data


def _walk(path: str) -> Iterator[tuple[str, dict[str, tuple[int, Any]]]]:
    registry = _winreg()
    with suppress(FileNotFoundError), registry.OpenKey(registry.HKEY_CURRENT_USER, path.replace("/", "\\")) as key:
        keys, count, _ = registry.QueryInfoKey(key)
        values = (registry.EnumValue(key, index) for index in range(count))
        yield path, {name: (kind, _as_json(data)) for name, data, kind in values}
        for name in [registry.EnumKey(key, index) for index in range(keys)]:
            yield from _walk(f"{path}/{name}")


class Application:
    def __init__(self, command: list[str], registry: list[str], appdata: list[str]) -> None:
        self._command, self._registry = command, registry
        self._folders = [f"{APPDATA}/{folder}" for folder in appdata]
        mark = hashlib.sha256(repr((command, registry, appdata)).encode()).hexdigest()[:12]
        self._saved = Path(PRIVATE, "apps", f"{program_of(command)}-{mark}.json").expanduser()

    def _values(self) -> Values:
        return {path: values for root in self._registry for path, values in _walk(root)}

    def _files(self) -> State:
        files: State = {}
        for folder in self._folders:
            if Path(folder).expanduser().is_dir():
                files[folder] = None
                files |= {f"{folder}/{path}": file for path, file in read_state(str(Path(folder).expanduser())).items()}
        return files

    def now(self) -> tuple[Values, State]:
        return self._values(), self._files()

    def at_start(self) -> tuple[Values, State]:
        saved = json.loads(self._saved.read_text())
        files: State = dict.fromkeys(saved["files"])
        files |= {path: Stored(base64.b64decode(data)) for path, data in saved["files"].items() if data is not None}
        return saved["registry"], files

    def noise(self) -> list[tuple[str, str]]:
        """Patterns for a path and a key, as in a template's `allow`."""
        return [(path, key) for path, key in json.loads(self._saved.read_text())["noise"]]

    def close(self) -> None:
        """Ask it to close, so that it writes its settings. A prompt to save is left unanswered."""
        kernel32, windows = dll("kernel32"), [one for one in open_windows() if one.program == program_of(self._command)]
        processes = [kernel32.OpenProcess(_SYNCHRONIZE, False, pid) for pid in {window.pid for window in windows}]
        for window in (window for window in windows if not window.is_dialog):
            dll("user32").PostMessageW(window.handle, _WM_CLOSE, 0, 0)

        def has_ended_or_asks() -> bool:
            asks = any(one.is_dialog and one.program == program_of(self._command) for one in open_windows())
            return asks or not any(kernel32.WaitForSingleObject(process, 0) for process in processes)

        wait_until(has_ended_or_asks, _CLOSING_SECONDS)

    def _idle_run(self, place: tuple[int, int, int, int]) -> tuple[Values, State]:
        earlier = open_windows()
        launch(self._command, None)
        window = await_window(self._command, None, earlier)
        put_in_front(window)
        dll("user32").MoveWindow(window.handle, *place, True)
        self.close()
        return self.now()

    def _learn(self) -> None:
        runs = [self._idle_run(place) for place in _PLACES]
        first, second = (as_state([run]) for run in runs)
        settings = settings_in(first, second)
        changes = compare(first, second, Noise(), settings)
        noise = {(glob.escape(one.path), glob.escape(one.key) if one.path in settings else "") for one in changes}
        values, files = runs[0]
        stored = {path: file and base64.b64encode(file.data).decode() for path, file in files.items()}
        self._saved.parent.mkdir(parents=True, exist_ok=True)
        partial = self._saved.with_suffix(".new")
        partial.write_text(json.dumps({"registry": values, "files": stored, "noise": sorted(noise)}))
        partial.replace(self._saved)

    def put_back(self) -> None:
        if not self._saved.exists():
            self._learn()
        registry, (values, files) = _winreg(), self.at_start()
        for path in list(self._values())[::-1]:
            registry.DeleteKey(registry.HKEY_CURRENT_USER, path.replace("/", "\\"))
        for path, named in values.items():
            with registry.CreateKey(registry.HKEY_CURRENT_USER, path.replace("/", "\\")) as key:
                for name, (kind, data) in named.items():
                    registry.SetValueEx(key, name, 0, kind, _from_json(data))
        for folder in (Path(one).expanduser() for one in self._folders):
            if folder.exists():
                shutil.rmtree(folder)
        for path, file in files.items():
            if file:
                Path(path).expanduser().write_bytes(file.data)
            else:
                Path(path).expanduser().mkdir(parents=True, exist_ok=True)


def as_state(parts: list[tuple[Values, State]]) -> State:
    """The registry becomes one settings file, whose keys are the values' paths below HKEY_CURRENT_USER."""
    flat: dict[str, object] = {}
    for values, _ in parts:
        for path, named in values.items():
            flat |= {f"{path}/{name}": data for name, (_, data) in named.items()}
    files = {path: file for _, own in parts for path, file in own.items()}
    return {**files, REGISTRY: Stored(json.dumps(flat).encode())} if parts else {}


def settings_in(*states: State) -> list[str]:
    found = ((path, file) for state in states for path, file in state.items() if isinstance(file, Stored))
    return [path for path, file in found if path == REGISTRY or are_settings(path, file.data)]
