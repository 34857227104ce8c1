"""What an X display and a VNC server have in common: a picture, and the events of a mouse and a keyboard."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple, Protocol

from PIL import Image

from waa_rl.actions.types import Action, Point
from waa_rl.envs.linux.inputs import calls

_DRAG_MOVES = 4


class Event(NamedTuple):
    kind: Literal["move", "button", "key", "tap"]
    """A tap presses a key and releases it."""
    code: int = 0
    """The number of a button, or an X keysym."""
    is_down: bool = False
    point: Point = (0, 0)


class Screen(Protocol):
    """Its methods block, and raise Fault."""

    name: str

    def connect(self) -> None:
        """Raises UserError if the settings are wrong."""

    def picture(self) -> Image.Image: ...

    def send(self, events: Sequence[Event]) -> None: ...

    def disconnect(self) -> None: ...


def events_of(action: Action, cursor: Point, *, is_dragging: bool) -> Iterator[Event]:
    """A drag passes through points on its way, or toolkits would not notice it."""
    for method, *arguments in calls(action):
        match method, arguments:
            case "move", [x, y]:
                moves = _DRAG_MOVES if is_dragging else 1
                for part in range(1, moves + 1):
                    point = cursor[0] + (x - cursor[0]) * part // moves, cursor[1] + (y - cursor[1]) * part // moves
                    yield Event("move", point=point)
                cursor = x, y
            case "button", [is_down]:
                is_dragging = is_down
                yield Event("button", 1, is_down)
            case "click", [button, times]:
                yield from [Event("button", button, True), Event("button", button, False)] * times
            case "keys", [keysyms, is_down]:
                yield from (Event("key", keysym, is_down) for keysym in keysyms)
            case "type", [keysyms]:
                yield from (Event("tap", keysym) for keysym in keysyms)
