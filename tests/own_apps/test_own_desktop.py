"""mode=act on the user's own desktop: a real X server with a real VNC server, and a window that notes its input."""

import json
import os
import shutil
import signal
import socket
import subprocess
from contextlib import contextmanager

import pytest
from chat_server import ChatServer, of_an_episode, says
from own_network import listens, running
from support import command, config_of, run, wait_for

from waa_rl.envs.own_desktop.vnc import address_of
from waa_rl.errors import UserError

WINDOW = """
import json, sys, tkinter
window = tkinter.Tk()
window.geometry("640x480+0+0")
text = tkinter.Text(window)
text.pack(fill="both", expand=True)
events = []
def note(event):
    which = event.keysym if "Key" in event.type.name else [event.num, event.x_root, event.y_root]
    events.append([event.type.name, which])
for kind in ("KeyPress", "KeyRelease", "ButtonPress", "ButtonRelease"):
    text.bind(f"<{kind}>", note)
def write():
    with open(sys.argv[1], "a") as log:
        print(json.dumps({"text": text.get("1.0", "end-1c"), "events": events}), file=log)
    window.after(100, write)
text.focus_force()
window.after(300, write)
window.mainloop()
"""


class Desk:
    def __init__(self, folder, display, port):
        self.folder = folder
        self.by = {"x": f"env.display=:{display}", "vnc": f"env.vnc=127.0.0.1:{port}"}

    def seen(self):
        """What the window holds once it has written twice more."""
        log = self.folder / "window.jsonl"
        count = len(log.read_text().splitlines())
        wait_for(lambda: len(log.read_text().splitlines()) > count + 2)
        return json.loads(log.read_text().splitlines()[-2])


@pytest.fixture
def desk(tmp_path, monkeypatch):
    if not all(map(shutil.which, ("Xtigervnc", "tigervncpasswd", "xdotool"))):
        pytest.skip("needs tigervnc-standalone-server, tigervnc-tools and xdotool")
    monkeypatch.setenv("WAA_RL_VNC_PASSWORD", "secret")
    monkeypatch.delenv("WAYLAND_DISPLAY", raising=False)
    (tmp_path / "password").write_bytes(subprocess.check_output(["tigervncpasswd", "-f"], input=b"secret\n"))
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = f"-displayfd 1 -geometry 640x480 -localhost -rfbport {port} -SecurityTypes VncAuth -nolisten tcp"
    server = ["sh", "-c", f'exec Xtigervnc {options} -PasswordFile "$0" 2>/dev/null', tmp_path / "password"]
    number, log = tmp_path / "display", tmp_path / "window.jsonl"
    with running(server, number, lambda: number.read_text() and listens(port)):
        display = number.read_text().strip()
        window = ["/usr/bin/python3", "-c", WINDOW, log]
        with running(window, tmp_path / "log", log.exists, env=os.environ | {"DISPLAY": f":{display}"}):
            yield Desk(tmp_path, display, port)


@contextmanager
def acting(desk, way, replies, *settings, **options):
    left = list(replies)
    with ChatServer(lambda body: says(left.pop(0) if of_an_episode(body) else "CLICK(x=0.5, y=0.5)")) as server:
        model = *server.settings[1:], "policy.dialect=calls"
        words = command(desk.folder / "run", *model, "mode=act", "env=desktop", desk.by[way], "act.instruction=Go")
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        with subprocess.Popen([*words, *settings], text=True, **pipes, **options) as process:
            yield process


@pytest.mark.long
@pytest.mark.parametrize("way", ["x", "vnc"])
def test_each_action_waits_for_a_yes(desk, way):
    replies = "CLICK(x=0.25, y=0.5)", 'TYPE(text="Ab <1> $(x) é\\n")', 'TYPE(text="never")'
    with acting(desk, way, replies) as process:
        said, _ = process.communicate("y\nYes\n")
    assert process.returncode == 1 and said.count("Go ahead?") == 3 and "did not say yes" in said, said
    seen = desk.seen()
    assert seen["text"] == "Ab <1> $(x) é\n" and ["ButtonRelease", [1, 160, 240]] in seen["events"]


@pytest.mark.long
@pytest.mark.parametrize("way", ["x", "vnc"])
def test_ctrl_c_releases_what_is_held(desk, way):
    replies = 'KEY_DOWN(key="shift")', "MOUSE_DOWN(x=0.5, y=0.5)", "WAIT(seconds=20)"
    with acting(desk, way, replies, "env.confirm=false", start_new_session=True) as process:
        wait_for(lambda: len(desk.seen()["events"]) == 2, process)
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait() == 130
    assert [kind for kind, _ in desk.seen()["events"]] == ["KeyPress", "ButtonPress", "ButtonRelease", "KeyRelease"]


@pytest.mark.long
@pytest.mark.parametrize(("last", "status"), [("DONE()", 0), ("FAIL()", 1), ("WAIT(seconds=0.1)", 1)])
def test_only_an_agent_that_is_done_exits_with_0(desk, last, status):
    with acting(desk, "vnc", [last], "env.max_steps=1") as process:
        said, _ = process.communicate("")
    assert process.returncode == status and "Traceback" not in said, said


@pytest.mark.long
def test_a_wrong_password_is_named(desk, monkeypatch):
    monkeypatch.setenv("WAA_RL_VNC_PASSWORD", "wrong")
    with acting(desk, "vnc", []) as process:
        said, _ = process.communicate("")
    assert process.returncode == 1 and "WAA_RL_VNC_PASSWORD" in said and "Traceback" not in said, said


@pytest.mark.parametrize("mode", ["train", "eval", "collect", "tasks", "overnight"])
def test_no_other_mode_touches_it(tmp_path, mode):
    with pytest.raises(UserError, match="only mode=act uses it"):
        run(tmp_path, "env=desktop", f"mode={mode}")


def test_an_address_is_read_as_viewers_read_it():
    found = map(address_of, ("host", "host:1", "host:5901", "host::7", ":2", "vnc://host:5900/"))
    assert [port for _, port in found] == [5900, 5901, 5901, 7, 5902, 5900]
    with pytest.raises(UserError, match="A password goes in") as refusal:
        config_of("env=desktop", "env.vnc='vnc://me:secret@host'")
    assert "secret" not in str(refusal.value)
