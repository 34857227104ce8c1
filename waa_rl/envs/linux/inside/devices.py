"""The mouse and the keyboard, through the X server's XTEST extension."""

import time
from typing import Any

from Xlib import XK, X

from .activity import drain

_DOUBLE_CLICK_SECONDS = 0.6  # This is longer than any application's double-click time.
_DOUBLE_CLICK_PIXELS = 8
_DRAG_MOVES = 4
_SPARE = range(208, 256)  # Rare media keys. They are remapped together, as applications reload after each request.
_KEYPAD = range(XK.XK_KP_Multiply, XK.XK_KP_9 + 1)


class Devices:
    def __init__(self, display: Any) -> None:
        self._display = display
        self._cursor = (0, 0)
        self._dragging = False
        self._last_click = (0.0, 0, 0)
        self._down: set[int] = set()
        first = display.display.info.min_keycode
        self._bound: dict[int, int] = {}
        self._keymap: dict[int, tuple[int, bool]] = {}
        for code, row in enumerate(display.get_keyboard_mapping(first, _SPARE[0] - first), first):
            for keysym, shifted in (row[0], False), (row[1], True):
                if not (shifted and keysym in _KEYPAD):  # Shifted keypad symbols would depend on Num Lock.
                    self._keymap.setdefault(keysym, (code, shifted))
        self._shift = self._keymap[XK.XK_Shift_L][0]
        # With auto-repeat, the effect of a held key would depend on how fast the policy is.
        display.change_keyboard_control(auto_repeat_mode=X.AutoRepeatModeOff)

    def _send(self, kind: int, detail: int = 0, **more: int) -> None:
        self._display.xtest_fake_input(kind, detail, **more)

    def _deliver(self) -> None:
        self._display.sync()
        drain()

    def move(self, x: int, y: int) -> None:
        """Move the cursor. A drag passes through points on the way, or toolkits would not notice it."""
        from_x, from_y = self._cursor
        moves = _DRAG_MOVES if self._dragging and (x, y) != self._cursor else 1
        parts = list(range(1, moves + 1))
        if self._dragging:
            parts.append(moves)
        for part in parts:
            self._send(X.MotionNotify, x=from_x + (x - from_x) * part // moves, y=from_y + (y - from_y) * part // moves)
            self._deliver()
        self._cursor = x, y

    def button(self, down: bool) -> None:
        if down:
            self._keep_clicks_apart()
        self._send(X.ButtonPress if down else X.ButtonRelease, 1)
        self._dragging = down
        self._deliver()

    def click(self, button: int, times: int) -> None:
        if button <= 3:  # Higher buttons are the wheel.
            self._keep_clicks_apart()
        for _ in range(times):
            self._send(X.ButtonPress, button, time=5)  # The 5 ms delay keeps Chromium from merging two presses.
            self._send(X.ButtonRelease, button)
        self._dragging &= button != 1
        self._display.sync()

    def _keep_clicks_apart(self) -> None:
        """Wait long enough that two separate clicks never count as a double click, however fast the policy is."""
        when, x, y = self._last_click
        if max(abs(x - self._cursor[0]), abs(y - self._cursor[1])) <= _DOUBLE_CLICK_PIXELS:
            time.sleep(max(when + _DOUBLE_CLICK_SECONDS - time.monotonic(), 0))
        self._last_click = time.monotonic(), *self._cursor

    def keys(self, keysyms: list[int], down: bool) -> None:
        for keysym in keysyms:
            self._bind([keysym])
            code, shifted = self._key(keysym)
            codes = [self._shift, code] if shifted else [code]
            ordered = codes if down else codes[::-1]
            for each in ordered:
                self._send(X.KeyPress if down else X.KeyRelease, each)
            self._down = self._down | {*codes} if down else self._down - {*codes}
        self._display.sync()
        if down:  # The window manager must see Alt+Tab before Alt is released, or it waits for that release for ever.
            drain()

    def release_keys(self) -> None:
        while self._down:
            self._send(X.KeyRelease, self._down.pop())
        self._display.sync()

    def type(self, keysyms: list[int]) -> None:
        locked = self._display.screen().root.query_pointer().mask & X.LockMask
        caps_lock = [XK.XK_Caps_Lock] if locked else []
        keysyms = [*caps_lock, *keysyms, *caps_lock]
        for index, keysym in enumerate(keysyms):
            if not self._has(keysym):
                self._bind(keysyms[index:])
            code, shifted = self._key(keysym)
            codes = [self._shift, code] if shifted and self._shift not in self._down else [code]
            for each in codes:
                self._send(X.KeyPress, each)
            for each in codes[::-1]:
                self._send(X.KeyRelease, each)
            if keysym in (XK.XK_Return, XK.XK_Tab) or index % 32 == 31:  # these may move the focus
                self._deliver()
        self._display.sync()

    def pause(self, seconds: float) -> None:
        self._deliver()
        time.sleep(seconds)
        drain()

    def _has(self, keysym: int) -> bool:
        return keysym in self._keymap or keysym in self._bound

    def _key(self, keysym: int) -> tuple[int, bool]:
        return self._keymap.get(keysym) or (self._bound[keysym], False)

    def _bind(self, keysyms: list[int]) -> None:
        """Bind spare keys to the coming symbols that a US keyboard lacks, as many as fit."""
        if self._has(keysyms[0]):
            return
        self._deliver()  # an application looks a key up only when it handles the event
        held = {keysym: code for keysym, code in self._bound.items() if code in self._down}
        free = [code for code in _SPARE if code not in held.values()] or _SPARE
        lacking = [keysym for keysym in dict.fromkeys(keysyms) if keysym not in self._keymap and keysym not in held]
        self._bound = held | dict(zip(lacking, free, strict=False))
        symbols = {code: keysym for keysym, code in self._bound.items()}
        self._display.change_keyboard_mapping(_SPARE[0], [[symbols.get(code, X.NoSymbol)] * 2 for code in _SPARE])
        self._deliver()
