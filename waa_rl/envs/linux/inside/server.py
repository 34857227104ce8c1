"""The sandbox's first process, which starts the desktop and answers JSON lines. All others end when it does."""

import json
import os
import resource
import signal
import socket
import struct
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from Xlib import XK, X, Xatom
from Xlib.display import Display
from Xlib.error import XError
from Xlib.protocol.event import ClientMessage

from .activity import settle
from .bounds import Bounds
from .devices import Devices

_STEP_QUIET = 0.3  # GTK presses a dialog's button 0.25 s after Enter
_LONG_QUIET = 0.6
_QUIT_QUIET = 0.08
_MAX_MENU_DEPTH = 5
_START_SECONDS = 90
_LINES_AT_START = 12
_TITLE_HEIGHT = 22
_MIME = Path.home() / ".local/share/mime"
_BACKGROUND = 0x2F4F6F
_LOG = Path("/tmp/.log")
_CRASHED = Path("/run/crashed")


class Crash(Exception):
    """The desktop or its application has failed."""


def _ready(*command: str) -> subprocess.Popen[bytes]:
    """Start a server that prints a line once it is listening."""
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=_LOG.open("a"))
    assert process.stdout
    if not process.stdout.readline():
        raise Crash(f"{command[0]} did not start")
    return process


def _spawn(*command: str) -> subprocess.Popen[bytes]:
    return subprocess.Popen(command, stdout=_LOG.open("a"), stderr=subprocess.STDOUT, cwd=Path.home())


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Session:
    def __init__(self, width: int, height: int) -> None:
        options = "-nocursor -noreset -nolisten tcp -extension GLX -dpi 96 -s 0 -fbdir /run -displayfd 1"
        self._servers = {
            "the X server": _ready("Xvfb", ":0", "-screen", "0", f"{width}x{height}x24", *options.split()),
            "D-Bus": _ready("dbus-daemon", f"--config-file={Path(__file__).with_name('bus.conf')}", "--print-address"),
        }
        self._applications: list[subprocess.Popen[bytes]] = []
        self._display = Display()
        self._root = self._display.screen().root
        bus = os.environ["AT_SPI_BUS_ADDRESS"]  # Qt 5 reads it only from the root window.
        self._root.change_property(self._display.intern_atom("AT_SPI_BUS"), Xatom.STRING, 8, bus.encode())
        self._root.change_attributes(background_pixel=_BACKGROUND)
        self._root.clear_area()
        self._devices = Devices(self._display)
        self._devices.move(width - 1, height - 1)  # Nothing in this corner reacts to hovering.
        self._framebuffer = os.open("/run/Xvfb_screen0", os.O_RDONLY)
        header, colours = struct.unpack(">I72xI", os.pread(self._framebuffer, 80, 0))  # The file is in XWD format.
        self._pixels = 4 * width * height, header + 12 * colours
        self.screenshot = os.memfd_create("screenshot")

    def start(self, commands: list[list[str]], services: list[tuple[int, list[str]]], limit: float) -> None:
        """Start the services and then the applications. The last one ends up in front."""
        self._servers["the window manager"] = _spawn("openbox", "--sm-disable")
        self._until(lambda: self._property("_NET_CLIENT_LIST") is not None, "the window manager has not started")
        _LOG.write_text("")  # From here on it holds the programs' own output.
        if (_MIME / "packages").is_dir():
            _spawn("update-mime-database", str(_MIME)).wait()
        for port, command in services:
            self._servers[f"the service on port {port}"] = _spawn(*command)
            self._until(partial(_listens, port), f"nothing listens on port {port}")
        for place, command in enumerate(commands):
            self._start_application(command, place, limit)

    def _start_application(self, command: list[str], place: int, limit: float) -> None:
        earlier, application = set(self._windows()), _spawn(*command)
        self._applications.append(application)

        def own_windows() -> set[int]:
            return set(self._windows()) - earlier

        self._until(lambda: bool(own_windows()) or application.poll() is not None, "it has opened no window")
        self._settle(_LONG_QUIET, limit)
        if not own_windows() and application.poll() is not None:
            raise Crash("the application ended as soon as it had started")
        if place:  # The title bars of the earlier applications stay in view.
            for window in (self._display.create_resource_object("window", one) for one in own_windows()):
                frame, shift = window.query_tree().parent.get_geometry(), place * _TITLE_HEIGHT
                window.configure(x=frame.x, y=frame.y + shift, height=max(1, window.get_geometry().height - shift))
            self._display.sync()
            self._settle(_STEP_QUIET, limit)

    def act(self, calls: list[list[Any]]) -> None:
        for method, *arguments in calls:
            getattr(self._devices, method)(*arguments)

    def look(self, limit: float, last: bool = False) -> bool:
        return self._settle(_LONG_QUIET if last else _STEP_QUIET, limit)

    def widgets(self, parts: list[str] | None) -> list[dict[str, Any]]:
        from .tree import widgets  # a policy's episode seldom needs it, and it is slow to import

        return widgets(self._display, parts)

    def quit(self, limit: float) -> None:
        """Make the applications store the settings that they hold in memory. No document is saved."""
        self._devices.release_keys()
        for _ in range(_MAX_MENU_DEPTH):  # An application with an open menu ignores the request to close.
            if self._has_popup():
                self._devices.type([XK.XK_Escape])
                settle(self._screen, _QUIT_QUIET, limit)
        atom = self._display.intern_atom
        for window in self._windows()[::-1]:
            close = ClientMessage(window=window, client_type=atom("_NET_CLOSE_WINDOW"), data=(32, [0, 2, 0, 0, 0]))
            self._root.send_event(close, X.SubstructureRedirectMask)
            self._display.sync()
            settle(self._screen, _QUIT_QUIET, limit)
        if self._windows():  # It asks whether to save, or is slow to close.
            settle(self._screen, _STEP_QUIET, limit)
        for application in [] if self._windows() else self._applications:
            with suppress(subprocess.TimeoutExpired):
                application.wait(limit)
        self._check_servers()  # A service that has died meanwhile may have lost the agent's work.
        with suppress(ProcessLookupError):
            os.kill(-1, signal.SIGTERM)  # from the first process of a PID namespace, this reaches only the sandbox
        settle(self._screen, _QUIT_QUIET, limit)

    def _has_popup(self) -> bool:
        """Whether a menu or the like is open. The window manager's own windows lie off the screen."""
        for window in self._root.query_tree().children:
            with suppress(XError):  # The window has just closed.
                attributes = window.get_attributes()
                is_popup = attributes.override_redirect and attributes.map_state == X.IsViewable
                if is_popup and attributes.win_class == X.InputOutput and window.get_geometry().width > 1:
                    return True
        return False

    def _settle(self, quiet: float, limit: float) -> bool:
        """Take a screenshot once the screen settles. Return whether the applications and all windows have closed."""
        os.pwrite(self.screenshot, settle(self._screen, quiet, limit), 0)
        closed = all(application.poll() is not None for application in self._applications)
        self._check()
        return closed and not self._windows()

    def _screen(self) -> bytes:
        return os.pread(self._framebuffer, *self._pixels)

    def _check_servers(self) -> None:
        for name, process in self._servers.items():
            if process.poll() is not None:
                raise Crash(f"{name} exited with status {process.returncode}")

    def _check(self) -> None:
        self._check_servers()
        for mark in _CRASHED.iterdir():
            raise Crash(mark.name)

    def _until(self, condition: Callable[[], bool], otherwise: str) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while not condition():
            self._check()
            if time.monotonic() > deadline:
                raise Crash(f"{otherwise} after {_START_SECONDS} s")
            # Openbox overlooks what arrives while it starts, until the next event.
            self._root.change_property(self._display.intern_atom("WAKE"), Xatom.CARDINAL, 32, [0])
            time.sleep(0.03)

    def _property(self, name: str) -> Any:
        return self._root.get_full_property(self._display.get_atom(name), X.AnyPropertyType)

    def _windows(self) -> list[int]:
        """List the open windows, from the bottom of the stack to the top."""
        found = self._property("_NET_CLIENT_LIST_STACKING")
        return list(found.value) if found else []


def _explained(error: Exception, lines: int = 1) -> str:
    message = str(error) if isinstance(error, Crash) else repr(error)
    log_lines = _LOG.read_text(errors="replace").strip().splitlines() if _LOG.exists() else []
    last = [line[:200] for line in log_lines[-lines:]]
    if len(last) > 1:
        return "\n  ".join([f"{message}. Its output:", *last])
    return f"{message} ({last[0]})" if last else message


def main() -> None:
    if os.getpid() != 1:  # `quit` signals every process that it can see
        sys.exit("this server runs only as the first process of a sandbox")
    channel = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    width, height, memory_mb, processes = map(int, sys.argv[1:])
    bounds = Bounds(memory_mb, processes)
    bounds.enforce()
    try:
        session = Session(width, height)
    except Exception as error:
        sys.exit(bounds.exceeded or _explained(error))
    socket.send_fds(channel, [b"\n"], [os.open(Path.home(), os.O_RDONLY), session.screenshot])
    for line in channel.makefile():
        method, arguments = json.loads(line)
        try:
            reply = {"result": getattr(session, method)(**arguments)}
        except Exception as error:  # The client raises it as a Fault.
            reply = {"fault": "crash", "error": _explained(error, _LINES_AT_START if method == "start" else 1)}
        if bounds.exceeded:
            reply = {"fault": "limit", "error": bounds.exceeded}
        channel.sendall(json.dumps(reply).encode() + b"\n")


if __name__ == "__main__":
    main()
