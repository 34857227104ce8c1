"""Runs a template's `setup` and `verify` in a sandbox of their own, on a copy of the episode's folder."""

import asyncio
import json
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from waa_rl.envs.linux.sandbox import HOME, INSIDE, PYTHON, host_files, isolation
from waa_rl.envs.state.files import Refused, State, read_state
from waa_rl.envs.templates import Variant
from waa_rl.envs.templates.hooks import Hook
from waa_rl.envs.templates.variant import write_files
from waa_rl.episode import Fault

_FOLDER = "/template"
_MAX_SHOWN = 600


class Hooks:
    def __init__(self, variant: Variant, mounts: Sequence[Path], seconds: float) -> None:
        self._variant, self._mounts, self._seconds = variant, mounts, seconds

    async def set_up(self, hook: Hook, start: State) -> State:
        with _copy_of(start) as home:
            await self._run("setup", hook, home)
            state = read_state(str(home))
        if refused := {path: file.reason for path, file in state.items() if isinstance(file, Refused)}:
            raise Fault("setup", f"`setup` has made {min(refused)}, which cannot be set up: {refused[min(refused)]}")
        return state

    async def failure(self, hook: Hook, state: State) -> str | None:
        """Why `verify` refuses the state, or None. An exit status cannot say that, as a crash has one too."""
        with _copy_of(state) as home:
            said = (await self._run("score", hook, home)).strip().rpartition("\n")[2].strip()
        verdict, _, reason = said.partition(":")
        if verdict.lower() not in ("pass", "fail"):
            raise Fault("score", f"`verify` must end by printing pass or fail, and printed {said[:_MAX_SHOWN]!r}")
        return None if verdict.lower() == "pass" else f"`verify` says: {reason.strip()[:_MAX_SHOWN] or 'fail'}"

    async def _run(self, cause: str, hook: Hook, home: Path) -> str:
        """The variable HOME names another folder, or the agent's files could pass for a program's settings."""
        key = "setup" if cause == "setup" else "verify"
        options = isolation() + host_files(self._mounts, ["--bind", str(home), HOME, "--tmpfs", "/tmp"])
        for file in hook.files:
            options += ["--ro-bind", str(file.absolute()), f"{_FOLDER}/{file.relative_to(hook.folder)}"]
        options += ["--dir", _FOLDER, "--remount-ro", "/", "--chdir", _FOLDER]
        command = (PYTHON, "-B", f"{INSIDE}/call.py", key, *hook.function) if hook.function else hook.command
        variables = {"PATH": "/usr/bin:/bin", "LANG": "C.UTF-8", "TZ": "UTC", "HOME": "/tmp", "TASK_HOME": HOME}
        process = await asyncio.create_subprocess_exec(
            *(shutil.which("bwrap") or "bwrap", *options, "--", *command),
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
            env=variables | {"TASK_PARAMS": json.dumps(self._variant.params)},
            start_new_session=True,
        )
        try:
            output, errors = await asyncio.wait_for(process.communicate(), self._seconds)
        except TimeoutError:
            raise Fault(cause, f"`{key}` did not end in {self._seconds:g} s (env.request_timeout)") from None
        finally:
            if process.returncode is None:
                process.kill()
                await process.wait()
        if process.returncode:
            said = (errors or output).decode(errors="replace").strip()[-_MAX_SHOWN:]
            raise Fault(cause, f"`{key}` exited with status {process.returncode}: {said}")
        return output.decode(errors="replace")


@contextmanager
def _copy_of(state: State) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="waa_rl-hook-") as folder:
        write_files(Path(folder), {path: file for path, file in state.items() if not isinstance(file, Refused)})
        yield Path(folder)
