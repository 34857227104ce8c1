"""A VNC server, through vncdotool."""

import os
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from PIL import Image

from waa_rl.envs.own_desktop.screen import Event
from waa_rl.episode import Fault
from waa_rl.errors import UserError

PASSWORD_VARIABLE = "WAA_RL_VNC_PASSWORD"

_FIRST_PORT, _MAX_DISPLAY = 5900, 99
_SECONDS, _PAUSE_SECONDS = 30, 0.02


def address_of(setting: str) -> tuple[str, int]:
    """As in VNC viewers, a small number after one colon is a display, and any other number is a port."""
    match = re.fullmatch(r"(?:vnc://)?([\w.-]*)(?:(::?)(\d{1,5}))?/?", setting.strip())
    if not match or int(match[3] or 0) >= 2**16:
        raise UserError(f"env.vnc is no address. Write it like localhost:5901. A password goes in {PASSWORD_VARIABLE}.")
    number = int(match[3] or 0)
    return match[1] or "localhost", number if match[2] == "::" or number > _MAX_DISPLAY else _FIRST_PORT + number


def _factory() -> type:
    """vncdotool is an extra, so it is imported only here."""
    from vncdotool import client

    class Client(client.VNCDoToolClient):  # type: ignore[misc]
        def key_by_symbol(self, keysym: int, is_down: bool) -> "Client":
            self.keyEvent(keysym, down=is_down)
            return self

    class Factory(client.VNCDoToolFactory):  # type: ignore[misc]
        protocol = Client
        nocursor = True  # The model has learnt from screens that have none.

    return Factory


class Vnc:
    def __init__(self, host: str, port: int) -> None:
        self.name, self._address = f"VNC at {host}:{port}", f"{host}::{port}"
        self._client: Any = None

    def connect(self) -> None:
        try:
            from vncdotool import api
        except ImportError:
            raise UserError("env.vnc needs vncdotool. Install it: pip install 'waa-rl[vnc]'") from None
        self._client = api.connect(self._address, os.environ.get(PASSWORD_VARIABLE), _factory(), timeout=_SECONDS)
        try:
            self.picture()
        except Fault as fault:
            advice = f"Check env.vnc, and export the server's password as {PASSWORD_VARIABLE}"
            raise UserError(f"{fault.message.rstrip('.')}. {advice}.") from None

    @contextmanager
    def _connected(self) -> Iterator[Any]:
        if self._client is None:
            raise Fault("unreachable", f"the connection to {self.name} is lost")
        try:
            yield self._client
        except Exception as error:  # Twisted's errors have no common class.
            self._client = None
            raise Fault("unreachable", f"{self.name} does not work: {error}") from None

    def picture(self) -> Image.Image:
        with self._connected() as client:
            client.refreshScreen()
            picture: Image.Image = client.screen.copy()
        return picture

    def send(self, events: Sequence[Event]) -> None:
        with self._connected() as client:
            for event in events:
                if event.kind == "move":
                    client.mouseMove(*event.point)
                elif event.kind == "button":
                    (client.mouseDown if event.is_down else client.mouseUp)(event.code)
                else:
                    for is_down in (True, False) if event.kind == "tap" else (event.is_down,):
                        client.key_by_symbol(event.code, is_down)
                time.sleep(_PAUSE_SECONDS)

    def disconnect(self) -> None:
        client, self._client = self._client, None
        if client:
            client.disconnect()
