"""pyautogui's `write`, `hotkey`, `keyDown` and `keyUp`, for any Windows keyboard layout.

pyautogui adds Shift wherever a US keyboard needs it, keeps the layout that it was imported under, and knows
nothing of dead keys, Caps Lock or characters that have no key.
"""

import ctypes
import threading
import time
from contextlib import suppress
from typing import Any

SHIFT, CTRL, ALT, CAPS_LOCK = 0x10, 0x11, 0x12, 0x14
EXTENDED, RELEASE, UNICODE = 1, 2, 4
NAVIGATION = (*range(0x21, 0x29), 0x2D, 0x2E)  # without EXTENDED these are the keypad's, where Num Lock undoes Shift
IME_LANGUAGES = (0x04, 0x11, 0x12)  # Chinese, Japanese and Korean compose letter keys into other text
SHIFTED_ON_US = '~!@#$%^&*()_+{}|:"<>?'


class KeyEvent(ctypes.Structure):
    _fields_ = (
        ("key", ctypes.c_uint16),
        ("character", ctypes.c_uint16),
        ("flags", ctypes.c_uint32),
        ("time", ctypes.c_uint32),
        ("extra", ctypes.c_size_t),
    )


class Input(ctypes.Structure):
    _fields_ = (("kind", ctypes.c_uint32), ("event", KeyEvent), ("rest_of_union", ctypes.c_ubyte * 8))


class WindowsKeyboard:
    def __init__(self, user32: Any, named_keys: dict[str, int]) -> None:
        self.user32 = user32
        self.named_keys = named_keys
        self.held = {key for key in range(1, 255) if user32.GetAsyncKeyState(key) & 0x8000}  # and mouse buttons
        own = user32.GetKeyboardLayout(0)
        # A layout belongs to a thread, and the window in front reads the keys. A console reports none.
        self.reader = user32.GetWindowThreadProcessId(user32.GetForegroundWindow(), None)
        self.layout = user32.GetKeyboardLayout(self.reader) or own
        if self.layout != own and not user32.ActivateKeyboardLayout(ctypes.c_void_p(self.layout), 0):
            raise RuntimeError("the keyboard layout of the window in front cannot be read; keep one layout in Windows")

    def write(self, text: str, interval: float = 0) -> None:
        if self.caps_lock():
            self.press([CAPS_LOCK])
        for character in text:
            look_up = character not in "\n\t" and self.layout & 0x3FF not in IME_LANGUAGES
            keys = self.keys_of(character) if look_up else []
            if character in "\n\t":
                self.press([self.named_keys[character]])
            elif keys and self.types(keys):
                self.press(keys)
            else:
                self.inject(character)
            time.sleep(interval)

    def caps_lock(self) -> bool:
        """Whether Caps Lock is on for the front window. The guest server's new thread may not know its state.

        Attaching to that window's input makes it forget what is held down, so then the thread's own state must do.
        """
        attached = not self.held and self.user32.AttachThreadInput(threading.get_native_id(), self.reader, True)
        state = self.user32.GetKeyState(CAPS_LOCK)
        if attached:
            self.user32.AttachThreadInput(threading.get_native_id(), self.reader, False)
        return bool(state == 1)

    def hotkey(self, *names: str) -> None:
        *held, last = names
        if len(last) == 1 and (not held or (held == ["shift"] and last.isalpha())):
            self.write(last.upper() if held else last)
        else:
            self.press(list(dict.fromkeys(key for name in names for key in self.chord_keys(name, names))))

    def keyDown(self, name: str) -> None:
        self.send(self.chord_keys(name, (name,)), 0)

    def keyUp(self, name: str) -> None:
        with suppress(RuntimeError):  # a key that the layout lacks never went down
            self.send(self.chord_keys(name, (name,))[::-1], RELEASE)

    def chord_keys(self, name: str, chord: tuple[str, ...]) -> list[int]:
        if len(name) > 1:
            return [self.named_keys[name]]
        if name.isalnum():  # shortcuts go by these codes, also where the key types Cyrillic or a digit needs Shift
            return [ord(name.upper())]
        keys = self.keys_of(name)
        # AltGr is Ctrl with Alt, and Shift cannot be held twice, so either would make this another chord.
        if not keys or ALT in keys or (SHIFT in keys and "shift" in chord and name not in SHIFTED_ON_US):
            raise RuntimeError(f"this keyboard layout cannot press {'+'.join(chord)}; give Windows the US layout")
        return keys

    def keys_of(self, character: str) -> list[int]:
        """Return the character's modifiers and then its key, or an empty list if the keyboard layout lacks it."""
        modifiers, key = divmod(self.user32.VkKeyScanW(ctypes.c_wchar(character)) & 0xFFFF, 0x100)
        if modifiers > 7:
            return []
        return [*(held for bit, held in ((2, CTRL), (4, ALT), (1, SHIFT)) if modifiers & bit), key]

    def types(self, keys: list[int]) -> bool:
        """Whether the keys give a character at once. A dead key (-1) puts an accent on the next one instead."""
        state = (ctypes.c_ubyte * 256)(*(0x80 * (key in keys[:-1]) for key in range(256)))
        typed, leave_no_trace = ctypes.create_unicode_buffer(8), 4
        layout = ctypes.c_void_p(self.layout)
        return self.user32.ToUnicodeEx(keys[-1], 0, state, typed, len(typed), leave_no_trace, layout) not in (-1, 0)

    def press(self, keys: list[int]) -> None:
        """Press a key with its modifiers. One that an earlier action holds down stays down."""
        keys = [key for key in keys[:-1] if key not in self.held] + keys[-1:]
        self.send(keys, 0)
        self.send(keys[::-1], RELEASE)

    def send(self, keys: list[int], flag: int) -> None:
        for key in keys:
            self.user32.keybd_event(key, 0, flag | (EXTENDED if key in NAVIGATION else 0), 0)

    def inject(self, character: str) -> None:
        """Send a character rather than a key, so that no keyboard layout applies and no paste is needed."""
        events = (Input * 2)(*(Input(1, KeyEvent(0, ord(character), UNICODE | flag)) for flag in (0, RELEASE)))
        if self.user32.SendInput(2, events, ctypes.sizeof(Input)) != 2:
            raise RuntimeError(f"Windows refused the character {character!r}; give it the US keyboard layout")


def keyboard_for(pyautogui: Any) -> Any:
    windll = getattr(ctypes, "windll", None)
    return WindowsKeyboard(windll.user32, pyautogui.platformModule.keyboardMapping) if windll else pyautogui
