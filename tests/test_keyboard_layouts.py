"""Our commands and pyautogui's Windows code, over a stand-in for user32 that has several keyboard layouts."""

import ctypes
import string
import sys
from types import SimpleNamespace
from unittest.mock import patch

import pytest

from waa_rl.actions import Key, KeyDown, KeyUp, Type
from waa_rl.envs.waa.commands import command

SHIFT, CTRL, ALT, CAPS_LOCK = 0x10, 0x11, 0x12, 0x14
CODES = [0xC0, *b"1234567890", 0xBD, 0xBB, 0xDB, 0xDD, 0xDC, 0xBA, 0xDE, 0xBC, 0xBE, 0xBF, 0xE2]
LATIN = string.ascii_lowercase


def layout(handle, plain, shifted, alt_gr=None, dead="", letters=LATIN):
    """`plain` and `shifted` follow CODES, with a space for no character. `keys` maps a key and modifier bits."""
    keys = {(code, bits): c for bits, row in enumerate((plain, shifted)) for code, c in zip(CODES, row, strict=True)}
    keys = {key: c for key, c in keys.items() if c != " "} | {(0x20, 0): " ", (0x0D, 0): "\n", (0x09, 0): "\t"}
    for code, letter in enumerate(letters, ord("A")):
        keys |= {(code, 0): letter, (code, 1): letter.upper()}
    keys |= {(code, 6): c for c, code in (alt_gr or {}).items()}
    return SimpleNamespace(handle=handle, keys=keys, dead=dead)


US = "`1234567890-=[]\\;',./ ", '~!@#$%^&*()_+{}|:"<>? '
LAYOUTS = {
    "us": layout(0x4090409, *US),
    "us_international": layout(-0xFFEFBF7, *US, dead="`~^'\""),
    "japanese_ime": layout(0x4110411, *US),
    "british": layout(0x8090809, "'1234567890-=[]\\;#,./`", '@!"£$%^&*()_+{}|:~<>?¬'),
    "german": layout(
        0x4070407,
        "ö1234567890-+ß ^üä,.#<",
        "Ö!\"§$%&/()=_*?`°ÜÄ;:'>",
        dict(zip("@{[]}\\~|", (*b"Q7890", 0xDB, 0xBB, 0xE2), strict=True)),
        dead="^`",
    ),
    "french": layout(
        0x40C040C,
        "ù&é\"'(-è_çà!=)^*$²,;:<",
        "%1234567890§+°¨µ£ ?./>",
        dict(zip("~#{[|`\\@]}", (*b"23456780", 0xDB, 0xBB), strict=True)),
        dead="^~`",
    ),
    "russian": layout(
        0x4190419, "ё1234567890-=хъ\\жэбю. ", 'Ё!"№;%:?*()_+ХЪ/ЖЭБЮ, ', letters="фисвуапршолдьтщзйкыегмцчня"
    ),
}


class User32:
    """The guest server's thread has the layout `own`, and the window in front has `front`."""

    def __init__(self, front, own=None, caps_lock=False):
        self.front, self.own, self.caps_lock = LAYOUTS[front], LAYOUTS[own or front], caps_lock
        self.text = self.clipboard = self.accent = self.injected = ""
        self.held, self.chords, self.extended, self.attached = set(), [], set(), False

    def GetForegroundWindow(self):
        return 7

    def GetWindowThreadProcessId(self, window, _):
        return {7: 70}[window]

    def GetKeyboardLayout(self, thread):
        return {0: self.own, 70: self.front}[thread].handle

    def ActivateKeyboardLayout(self, handle, _):
        (self.own,) = (one for one in LAYOUTS.values() if ctypes.c_void_p(one.handle).value == handle.value)
        return 1

    def AttachThreadInput(self, _own, other, attach):
        self.attached = attach and other == 70
        return 1

    def GetKeyState(self, key):
        return int(key == CAPS_LOCK and self.caps_lock and self.attached)

    def GetAsyncKeyState(self, key):
        return 0x8000 * (key in self.held)

    def VkKeyScanW(self, character):
        return next((bits << 8 | key for (key, bits), c in self.own.keys.items() if c == character.value), -1)

    VkKeyScanA = VkKeyScanW

    def ToUnicodeEx(self, key, _scan, state, _buffer, _size, flags, _layout):
        assert flags & 4, "asking would leave the accent pending"
        bits = sum(bit for bit, held in ((1, SHIFT), (2, CTRL), (4, ALT)) if state[held] & 0x80)
        return -1 if self.own.keys[key, bits] in self.own.dead else 1

    def SendInput(self, count, events, size):
        raw = bytes(events)  # read at the offsets of 64-bit Windows' INPUT
        assert size == 40 and [(raw[i], raw[i + 8], raw[i + 12]) for i in (0, 40)] == [(1, 0, 4), (1, 0, 6)]
        self.text += (character := raw[10:12].decode("utf-16-le"))
        self.injected += character
        return count

    def keybd_event(self, key, _scan, flags, _extra):
        if flags & 1:
            self.extended.add(key)
        if key in (SHIFT, CTRL, ALT):
            (self.held.discard if flags & 2 else self.held.add)(key)
        elif not flags & 2:
            self.caps_lock ^= key == CAPS_LOCK
            self.chords.append((*sorted(self.held), key))
            self._type(key, sum(bit for bit, held in ((1, SHIFT), (2, CTRL), (4, ALT)) if held in self.held))

    def _type(self, key, bits):
        typed = self.clipboard if (key, bits) == (ord("V"), 2) else self.front.keys.get((key, bits), "")
        if typed and typed in self.front.dead and not self.accent:
            self.accent = typed
        elif self.front is LAYOUTS["japanese_ime"] and len(typed) == 1 and typed in LATIN:
            self.text += "か"
        elif typed:
            self.text += "¿" if self.accent else typed.swapcase() if self.caps_lock and bits != 2 else typed
            self.accent = ""


def run(action, user32):
    clipboard = SimpleNamespace(copy=lambda text: setattr(user32, "clipboard", text), paste=lambda: user32.clipboard)
    modules = dict.fromkeys(("mouseinfo", "pygetwindow", "pymsgbox", "pyscreeze")) | {"pyperclip": clipboard}
    user32.SetProcessDPIAware = user32.GetCursorPos = user32.GetSystemMetrics = lambda *_: 1
    with (
        patch.dict(sys.modules, modules),
        patch("ctypes.windll", SimpleNamespace(user32=user32), create=True),
        patch("time.sleep"),
    ):
        with patch("sys.platform", "win32"), patch("platform.system", lambda: "Windows"):
            __import__("pyautogui")
        exec(action if isinstance(action, str) else command(action, (800, 600), (800, 600)), {})
    assert not user32.held and not user32.attached
    return user32


ASCII = string.ascii_letters + string.digits + string.punctuation + " ^a `e ~n 'c \"u\n\tend"


def test_held_keys_follow_the_layout_and_one_that_it_lacks_can_still_be_released():
    actions = KeyDown(("shift",)), Key(("end",)), KeyUp(("shift",)), KeyDown(("ctrl", "z")), KeyUp(("z", "ctrl", "@"))
    user32 = run("\n".join(command(action, (800, 600), (800, 600)) for action in actions), User32("russian"))
    assert user32.chords == [(SHIFT, 0x23), (CTRL, ord("Z"))]


@pytest.mark.parametrize("name", [name for name in LAYOUTS if name != "us"])
def test_pyautogui_alone_types_other_text_on_these_layouts(name):
    write = f"import pyautogui; pyautogui.FAILSAFE = False; pyautogui.write({ASCII!r})"
    assert run(write, User32("us")).text == ASCII != run(write, User32(name)).text


@pytest.mark.parametrize("caps_lock", [False, True])
@pytest.mark.parametrize("own", [None, "us"])
@pytest.mark.parametrize("name", LAYOUTS)
def test_text_arrives_as_written_and_ascii_needs_no_paste(name, own, caps_lock):
    typed = run(Type(ASCII), User32(name, own, caps_lock))
    assert (typed.text, typed.clipboard) == (ASCII, "")
    assert run(Type("Größe 東京\na#1"), User32(name, own, caps_lock)).text == "Größe 東京\na#1"


@pytest.mark.parametrize(("name", "injected"), [("us", ""), ("british", ""), ("german", "^`"), ("french", "^`~")])
def test_whatever_has_a_key_arrives_as_that_key(name, injected):
    assert set(run(Type(ASCII), User32(name)).injected) == set(injected)


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_single_key_types_its_character(name):
    user32 = User32(name, caps_lock=True)
    for keys in (("1",), ("a",), ("shift", "b"), ("^",), ("@",)):
        run(Key(keys), user32)
    assert user32.text == "1aB^@"


@pytest.mark.parametrize(
    ("name", "keys", "pressed"),
    [
        ("us", ("ctrl", "+"), (SHIFT, CTRL, 0xBB)),
        ("us", ("ctrl", "shift", "+"), (SHIFT, CTRL, 0xBB)),
        ("us", ("ctrl", "shift", "/"), (SHIFT, CTRL, 0xBF)),
        ("british", ("ctrl", "#"), (CTRL, 0xDE)),
        ("german", ("ctrl", "+"), (CTRL, 0xBB)),
        ("german", ("ctrl", "/"), (SHIFT, CTRL, ord("7"))),
        ("french", ("ctrl", "1"), (CTRL, ord("1"))),
        ("russian", ("ctrl", "shift", "s"), (SHIFT, CTRL, ord("S"))),
        ("russian", ("alt", "f4"), (ALT, 0x73)),
    ],
)
def test_a_chord_presses_what_was_meant(name, keys, pressed):
    assert run(Key(keys), User32(name, own="us")).chords == [pressed]


def test_navigation_keys_are_not_the_keypads():
    assert run(Key(("shift", "home")), User32("us")).extended == {0x24}


@pytest.mark.parametrize(
    ("name", "keys"), [("german", ("ctrl", "[")), ("german", ("ctrl", "shift", "=")), ("russian", ("ctrl", "`"))]
)
def test_a_chord_that_the_layout_lacks_is_an_error_and_presses_nothing(name, keys):
    with pytest.raises(RuntimeError, match=r"cannot press ctrl.*US layout"):
        run(Key(keys), user32 := User32(name))
    assert not user32.chords and not user32.held


def test_a_key_that_would_type_nothing_is_not_relied_on():
    user32 = User32("german")
    user32.ToUnicodeEx = lambda _key, _scan, state, *_: 0 if state[ALT] else 1  # as under Wine, which has no AltGr
    assert run(Type("a@b"), user32).injected == "@"


def test_a_character_that_windows_refuses_is_an_error():
    user32 = User32("russian")
    user32.SendInput = lambda *_: 0
    with pytest.raises(RuntimeError, match="refused the character 'q'"):
        run(Type("q"), user32)
