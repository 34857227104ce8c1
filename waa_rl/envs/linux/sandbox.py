"""One bubblewrap sandbox, and the conversation with the server inside it.

All that it can write is in memory and of a fixed size, so it leaves nothing to delete, even if this process is killed.
"""

import asyncio
import json
import os
import shutil
import signal
import socket
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from PIL import Image

from waa_rl.actions.types import Size
from waa_rl.concurrency import uninterrupted
from waa_rl.envs.apps.reading import HOME as HOME
from waa_rl.episode import Fault

INSIDE = "/.desktop/inside"
PYTHON = "/usr/bin/python3"

_BUS = "unix:path=/run/user/bus"
_VARIABLES = {
    "HOME": HOME,
    "USER": "user",
    "PATH": "/usr/bin:/bin",
    "LANG": "C.UTF-8",
    "TZ": "UTC",
    "DISPLAY": ":0",
    "XAUTHORITY": "/dev/null",
    "XDG_RUNTIME_DIR": "/run/user",
    "DBUS_SESSION_BUS_ADDRESS": _BUS,
    "AT_SPI_BUS_ADDRESS": _BUS,
    "ACCESSIBILITY_ENABLED": "1",
    "QT_LINUX_ACCESSIBILITY_ALWAYS_ON": "1",
    "QTWEBENGINE_ENABLE_LINUX_ACCESSIBILITY": "1",
    "QT_XCB_GL_INTEGRATION": "none",
    "QT_QUICK_BACKEND": "software",
    "GSETTINGS_BACKEND": "keyfile",  # a text file, which a check can read
    "GIO_USE_VFS": "local",
    "GIO_USE_VOLUME_MONITOR": "unix",
    "GTK_OVERLAY_SCROLLING": "0",
    "GTK_IM_MODULE": "gtk-im-context-simple",
    "GDK_GL": "disable",
    "SAL_USE_VCLPLUGIN": "gtk3",
    "SAL_DISABLE_OPENCL": "1",
}
FROM_HOST = (
    *("/etc/fonts", "/etc/alternatives", "/etc/ld.so.cache", "/etc/libreoffice"),
    *("/var/cache/fontconfig", "/var/lib/libreoffice", "/var/spool/libreoffice"),
)
HIDDEN = ("/usr/local", "/usr/src", "/usr/share/applications")  # users keep their own things there
_IDENTITY = ("passwd", "group", "hosts", "machine-id")
_INSIDE_HERE = Path(__file__).with_name("inside")
_MAX_REPLY_BYTES = 2**25


def isolation() -> list[str]:
    """Return bubblewrap's options for a system that has the host's programs and nothing else from the host."""
    options = ["--unshare-all", "--unshare-user", "--uid", "1000", "--gid", "1000", "--hostname", "desktop"]
    options += ["--cap-drop", "ALL", "--die-with-parent", "--new-session", "--as-pid-1"]
    options += ["--ro-bind", "/usr", "/usr", "--proc", "/proc", "--dev", "/dev"]
    for top in map(Path, ("/bin", "/sbin", "/lib", "/lib64")):
        options += ["--symlink", str(top.readlink())] if top.is_symlink() else ["--ro-bind-try", str(top)]
        options.append(str(top))
    return options


@dataclass(frozen=True)
class Limits:
    disk_mb: int
    memory_mb: int
    max_processes: int


def host_files(mounts: Sequence[Path], writable: Sequence[str]) -> list[str]:
    """Return the options that add the host's fonts and `mounts`. A mount may lie inside a `writable` folder."""
    options, hidden = list(writable), list(filter(os.path.isdir, HIDDEN))
    for path in FROM_HOST:
        options += ["--ro-bind-try", path, path]
    for path in hidden:
        options += ["--tmpfs", path]
    for mount in sorted(set(mounts)):
        options += ["--ro-bind", str(mount), str(mount)]
    for name in _IDENTITY:
        options += ["--ro-bind", str(_INSIDE_HERE / "etc" / name), f"/etc/{name}"]
    for path in hidden:
        options += ["--remount-ro", path]
    return [*options, "--ro-bind", str(_INSIDE_HERE), INSIDE]


def _command(size: Size, limits: Limits, mounts: Sequence[Path]) -> list[str]:
    disk = str(limits.disk_mb << 20)
    writable = [option for path in (HOME, "/tmp", "/dev/shm") for option in ("--size", disk, "--tmpfs", path)]
    options = isolation() + host_files(mounts, writable)
    options += ["--size", str(4 * size[0] * size[1] + 2**21), "--tmpfs", "/run"]  # the framebuffer, and sockets
    options += ["--perms", "0700", "--dir", "/run/user", "--dir", "/run/crashed", "--dir", "/tmp/.X11-unix"]
    xfconf = "org.xfce.Xfconf.service"
    options += ["--ro-bind-try", f"/usr/share/dbus-1/services/{xfconf}", f"/run/services/{xfconf}"]
    options += ["--remount-ro", "/dev", "--remount-ro", "/", "--chdir", str(Path(INSIDE).parent)]
    return [*options, PYTHON, "-sBm", "inside.server", *map(str, (*size, limits.memory_mb, limits.max_processes))]


class Sandbox:
    """A running sandbox. A method that fails stops it and raises Fault. `close` must always be called."""

    def __init__(self, size: Size, limits: Limits, timeout: float, mounts: Sequence[Path] = ()) -> None:
        self._size, self._limits, self._timeout, self._mounts = size, limits, timeout, mounts
        self._channel, self._their_end = socket.socketpair()
        self._channel.setblocking(False)
        self._process: asyncio.subprocess.Process | None = None
        self._descriptors: list[int] = []

    @property
    def home(self) -> Path:
        """The path by which this process reaches the sandbox's HOME. It can still be read after `stop`."""
        return Path(f"/proc/self/fd/{self._descriptors[0]}")

    async def start(self) -> None:
        """Start the X server, with an empty HOME and no application."""
        await uninterrupted(self._spawn())  # Otherwise `close` could miss a process that has just started.
        await self._receive()

    async def _spawn(self) -> None:
        with self._their_end:
            self._process = await asyncio.create_subprocess_exec(
                shutil.which("bwrap") or "bwrap",
                *_command(self._size, self._limits, self._mounts),
                stdin=self._their_end.fileno(),
                stdout=asyncio.subprocess.DEVNULL,
                stderr=asyncio.subprocess.PIPE,
                env=_VARIABLES,
                start_new_session=True,  # so that Ctrl-C stops the run, and is not taken for a crash
            )

    async def call(self, method: str, **arguments: Any) -> Any:
        if self._process is None:
            raise Fault("sandbox", "the sandbox has ended")
        request = json.dumps([method, arguments]).encode() + b"\n"
        with suppress(OSError):  # The server has died, and `_receive` will report why.
            await asyncio.get_running_loop().sock_sendall(self._channel, request)
        reply = json.loads(await self._receive())
        if "error" in reply:
            await self.stop()
            raise Fault(reply["fault"], reply["error"])
        return reply["result"]

    def screenshot(self) -> Image.Image:
        """Return the screen as it was when it last settled."""
        pixels = os.pread(self._descriptors[1], 4 * self._size[0] * self._size[1], 0)
        return Image.frombytes("RGB", self._size, pixels, "raw", "BGRX")

    async def _receive(self) -> bytes:
        line = b""
        while not line.endswith(b"\n"):
            await self._readable()
            try:
                data, descriptors, _, _ = socket.recv_fds(self._channel, 2**20, 0 if self._descriptors else 2)
            except ConnectionError:
                data, descriptors = b"", []
            for descriptor in descriptors:
                os.set_inheritable(descriptor, False)
            self._descriptors += descriptors
            line += data
            if not data or len(line) > _MAX_REPLY_BYTES:
                last_words = (await self.stop()).strip().splitlines()[-1:]
                raise Fault("sandbox", "the sandbox ended" + "".join(f" ({words})" for words in last_words))
        return line

    async def _readable(self) -> None:
        loop = asyncio.get_running_loop()
        ready = loop.create_future()
        loop.add_reader(self._channel, lambda: None if ready.done() else ready.set_result(None))
        try:
            for _ in range(2):  # Waiting in two halves keeps a stall of our own event loop from counting as a timeout.
                if (await asyncio.wait([ready], timeout=self._timeout / 2))[0]:
                    return
        finally:
            loop.remove_reader(self._channel)
        await self.stop()
        raise Fault("timeout", f"the desktop did not answer in {self._timeout:g} s (env.request_timeout)")

    async def stop(self) -> str:
        """End every process in the sandbox, and return what its server wrote to stderr."""
        process, self._process = self._process, None
        if process is None:
            return ""
        self._channel.close()
        # Killing the first process inside makes bubblewrap wait for all the others before it exits itself.
        if process.returncode is None:
            first = []
            with suppress(OSError):
                first = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
            with suppress(ProcessLookupError):
                os.kill(int(first[0]) if first else process.pid, signal.SIGKILL)
        _, errors = await uninterrupted(process.communicate())  # After a cancellation, nothing else would wait for it.
        return errors.decode(errors="replace")

    async def close(self) -> None:
        try:
            await self.stop()
        finally:
            self._channel.close()
            self._their_end.close()
            while self._descriptors:
                os.close(self._descriptors.pop())
