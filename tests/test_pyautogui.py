"""Our commands, through the real pyautogui, into a real window."""

import ast
import json
import os
import shutil
import string
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from hypothesis import given
from test_actions import typeable

from waa_rl.actions import types as a
from waa_rl.actions.held import Held
from waa_rl.actions.keys import KEY_NAMES
from waa_rl.envs.waa.commands import KEYBOARD, command, park_command, release_command

SIZE = 800, 600
SHIFT, CONTROL, ALT = 1, 4, 8


@pytest.fixture(scope="module")
def window(tmp_path_factory):
    if not (shutil.which("Xvfb") and shutil.which("xclip") and find_spec("_tkinter")):
        assert not os.environ.get("CI"), "CI must run these tests"
        pytest.skip("needs Xvfb, xclip and tkinter")
    authority = tmp_path_factory.mktemp("x") / "authority"
    authority.touch()
    screen = ["Xvfb", "-displayfd", "1", "-screen", "0", "800x600x24", "-nolisten", "tcp"]
    with subprocess.Popen(screen, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        environment = os.environ | {"DISPLAY": f":{server.stdout.readline().strip()}", "XAUTHORITY": str(authority)}
        environment |= {"LC_ALL": "C.UTF-8", "XDG_SESSION_TYPE": "x11"}
        arguments = [sys.executable, Path(__file__).with_name("recording_window.py")]
        with subprocess.Popen(
            arguments, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        ) as guest:

            def send(action):
                source = action if isinstance(action, str) else command(action, SIZE, SIZE)
                print(json.dumps(source), file=guest.stdin, flush=True)
                return json.loads(
                    next(line for line in guest.stdout if line.startswith("reply ")).removeprefix("reply ")
                )

            yield send
            guest.kill()
        server.terminate()


def mouse(reply):
    assert reply["error"] is None
    return [(e["kind"], e["button"], *e["at"]) for e in reply["events"] if e["kind"] in ("down", "double", "up")]


def test_clicks(window):
    assert mouse(window(a.Click(40, 50))) == [("down", 1, 40, 50), ("up", 1, 40, 50)]
    assert mouse(window(a.RightClick(41, 51))) == [("down", 3, 41, 51), ("up", 3, 41, 51)]
    assert [event[0] for event in mouse(window(a.DoubleClick(300, 52)))] == ["down", "up", "double", "up"]


def in_turn(*actions):
    """One command that performs them all."""
    held, commands = Held(), []
    for action in actions:
        commands.append(command(action, SIZE, SIZE, held))
        held = held.after(action)
    return "\n".join(commands)


def test_a_move_and_the_middle_and_triple_clicks(window):
    reply = window(in_turn(a.MiddleClick(42, 52), a.TripleClick(300, 90), a.Move(70, 80)))
    assert [event[1:] for event in mouse(reply) if event[0] == "up"] == [(2, 42, 52), *[(1, 300, 90)] * 3]
    assert reply["pointer"] == [70, 80]


def test_keys_and_the_button_stay_down_between_commands_until_released(window):
    keys = ("ctrl", "shift")
    window(a.KeyDown(keys))
    reply = window(in_turn(a.MouseDown(100, 120), a.Move(300, 120), a.KeyUp(("ctrl",)), a.MouseUp(300, 320)))
    assert mouse(reply) == [("down", 1, 100, 120), ("up", 1, 300, 320)]
    states = [event["state"] & (CONTROL | SHIFT) for event in reply["events"] if event["kind"] in ("down", "up")]
    assert states == [CONTROL | SHIFT, SHIFT]
    assert len({tuple(event["at"]) for event in reply["events"] if event["kind"] == "drag"}) > 6
    for release in (release_command(Held(keys, (9, 9))), park_command((9, 9))):
        reply = window("\n".join([in_turn(a.KeyDown(keys), a.MouseDown(9, 9)), release, in_turn(a.Key(("f5",)))]))
        assert (reply["error"], reply["events"][-1]["key"], reply["events"][-1]["state"]) == (None, "F5", 0)


def test_a_wait_lasts_its_time(window):
    source = command(a.Wait(1.25), SIZE, SIZE)
    assert window(f"import time; t = time.monotonic()\n{source}\nassert time.monotonic() - t >= 1.25")["error"] is None


def test_a_drag_moves_with_the_button_held(window):
    reply = window(a.Drag(100, 120, 500, 320))
    assert mouse(reply) == [("down", 1, 100, 120), ("up", 1, 500, 320)]
    assert len({tuple(event["at"]) for event in reply["events"] if event["kind"] == "drag"}) > 3


@pytest.mark.parametrize(
    ("direction", "button", "shift"), [("up", 4, 0), ("down", 5, 0), ("left", 4, SHIFT), ("right", 5, SHIFT)]
)
def test_scrolling_happens_at_its_point_in_windows_wheel_units(window, direction, button, shift):
    # X11 sends one event for each unit; Windows adds 120 of them up to a notch.
    events = [e for e in window(a.Scroll(200, 210, direction, 2))["events"] if e["kind"] in ("down", "double")]
    assert [(e["button"], e["at"], e["state"] & SHIFT) for e in events] == [(button, [200, 210], shift)] * 240


@pytest.mark.parametrize(
    ("corner", "near"), [((0, 0), [1, 1]), ((799, 0), [798, 1]), ((0, 599), [1, 598]), ((799, 599), [798, 598])]
)
def test_the_pointer_stays_off_the_corners_and_the_fail_safe_is_off(window, corner, near):
    trapped = window(f"import pyautogui; pyautogui.FAILSAFE = True; pyautogui.moveTo{corner}; pyautogui.click()")
    assert "FailSafe" in trapped["error"]
    reply = window(a.Click(*corner))
    assert mouse(reply)[0] == ("down", 1, *near) and reply["pointer"] == near


def test_chords(window):
    def last_key(*keys):
        event = window(a.Key(keys))["events"][-1]
        return event["key"], event["state"]

    assert last_key("Control", "Shift", "s") == ("S", CONTROL | SHIFT)
    assert last_key("alt", "F5") == ("F5", ALT)
    assert last_key("Page_Down") == ("Next", 0)  # and so no modifier was left down


@pytest.mark.parametrize(
    "text",
    [
        string.ascii_letters + string.digits + string.punctuation.replace("<", ""),  # X11's keymap gives > for <
        "two\nlines\tand C:\\new\\table",
        '\'); raise SystemExit #""" {0} %s',
        "café — 안녕\nплюс <b>\tend",
    ],
)
def test_text_arrives_as_it_was_written(window, text):
    reply = window(a.Type(text))
    assert (reply["error"], reply["text"]) == (None, text)


def with_copy(replacement, action):
    """The action's command, in a guest whose `pyperclip.copy` is `replacement`. The clipboard holds other text."""
    return "\n".join(
        [
            "import threading, time, pyperclip",
            "pyperclip.copy('earlier')",
            "while pyperclip.paste() != 'earlier': time.sleep(0.01)",
            f"real, pyperclip.copy = pyperclip.copy, {replacement}",
            f"try: exec({command(action, SIZE, SIZE)!r}, {{}})",
            "finally: pyperclip.copy = real",
        ]
    )


def test_a_paste_waits_for_a_slow_clipboard(window):
    reply = window(with_copy("lambda text: threading.Timer(0.5, real, [text]).start()", a.Type("é\nü")))
    assert (reply["error"], reply["text"]) == (None, "é\nü")


def test_a_clipboard_that_never_changes_is_an_error_and_nothing_is_pasted(window):
    reply = window(with_copy("lambda text: None", a.Type("é")))
    assert "the clipboard did not take the text" in reply["error"] and reply["text"] == ""


def test_pyautogui_knows_every_key_that_we_accept(window):
    assert window(f"import pyautogui; assert {set(KEY_NAMES)!r} <= set(pyautogui.KEY_NAMES)")["error"] is None


@given(text=typeable)
def test_model_text_only_ever_enters_a_command_as_a_literal(text):
    source = command(a.Type(text), SIZE, SIZE)
    calls = [node for node in ast.walk(ast.parse(source.replace(KEYBOARD, "", 1))) if isinstance(node, ast.Call)]
    names = [ast.unparse(call.func) for call in calls]
    waiting = {"range", "pyperclip.paste", "time.sleep", "RuntimeError"}
    assert source.isascii() and set(names) <= {"keyboard.write", "pyperclip.copy", "keyboard.hotkey", *waiting}
    assert (
        "".join(call.args[0].value for call, name in zip(calls, names, strict=True) if name[-4:] in ("rite", "copy"))
        == text
    )
