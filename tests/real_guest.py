"""Runs a command beside WAA's unedited guest server (its Linux branches), our scorer and a virtual screen.

    real_guest.py FOLDER COMMAND...

That server listens on every interface and runs whatever it is sent. So this refuses to start unless it is the first
process of its own namespaces and loopback is their only interface. Everything that it starts ends with it.
"""

import os
import resource
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

SCORER = Path(__file__).resolve().parents[1] / "waa_rl/envs/waa/scorer.py"
GUEST_PORT, SCORER_PORT = 5000, 5050
PROGRAMS = ("unshare", "ip", "mount", "Xvfb", "xauth", "openbox", "mousepad", "wmctrl", "scrot", "xclip")
SYSTEM_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"

# What the server imports from Windows even on Linux. mimetypes goes first, or it would read the false registry.
WINDOWS_STUBS = """
import ctypes, mimetypes, sys, unittest.mock
ctypes.WinDLL = unittest.mock.Mock()
for name in ("win32gui", "win32con", "win32clipboard", "winreg", "pygetwindow"):
    sys.modules[name] = unittest.mock.Mock()
"""
MAXIMISED = """<openbox_config xmlns="http://openbox.org/3.4/rc">
<applications><application type="normal"><maximized>yes</maximized></application></applications>
</openbox_config>"""
NO_SESSIONS = "[org/xfce/mousepad/preferences/file]\nsession-restore='never'\n"


def isolated(folder, *command):
    """The command line that runs this file as it must be run."""
    user = [] if os.getuid() == 0 else ["--map-root-user"]
    namespaces = ["--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
    return ["unshare", *user, *namespaces, sys.executable, __file__, str(folder), *map(str, command)]


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def main(folder, command):
    system = {"PATH": SYSTEM_PATH}
    # A kernel with tunnel modules gives each new namespace their devices, which are down and lead nowhere.
    up = subprocess.check_output(["ip", "-o", "link", "show", "up"], env=system, text=True)
    if os.getpid() != 1 or up.strip():
        sys.exit("Not in fresh namespaces, so the guest server is not started. Use real_guest.isolated().")
    subprocess.run(["ip", "link", "set", "lo", "up"], env=system, check=True)
    Path("/tmp/.X11-unix").mkdir(exist_ok=True)
    subprocess.run(["mount", "-t", "tmpfs", "tmpfs", "/tmp/.X11-unix"], env=system, check=True)
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(4096, most_files), most_files))

    waa, home = Path(os.environ["WAA_ROOT"]).resolve() / "src/win-arena-container", folder / "home"
    guest_python = Path(os.environ["WAA_GUEST_PYTHON"]).absolute()
    shutil.copytree(waa / "vm/setup/server", folder / "server", dirs_exist_ok=True)  # it writes beside its source
    write(folder / "guest_stubs/sitecustomize.py", WINDOWS_STUBS)
    write(folder / "scorer_stubs/easyocr.py", "")  # it needs torch, and no stock task uses it
    write(home / ".config/openbox/rc.xml", MAXIMISED)
    write(home / ".config/glib-2.0/settings/keyfile", NO_SESSIONS)
    write(home / ".config/gtk-3.0/settings.ini", "[Settings]\ngtk-cursor-blink=false\n")
    write(home / ".Xauthority", "")
    write(folder / "bin/xdg-open", '#!/bin/sh\nexec mousepad --disable-server "$1"\n')  # as Windows starts Notepad
    (folder / "bin/xdg-open").chmod(0o755)
    desktop = {
        "PATH": f"{guest_python.parent}:{folder}/bin:{SYSTEM_PATH}",  # tasks and the client run `python` there
        "HOME": str(home),
        "TMPDIR": str(home),
        "DISPLAY": ":0",
        "LANG": "C.UTF-8",
        "XDG_SESSION_TYPE": "x11",
        "GSETTINGS_BACKEND": "keyfile",
        "DBUS_SESSION_BUS_ADDRESS": "disabled:",
        "NO_AT_BRIDGE": "1",
        "PYTHONDONTWRITEBYTECODE": "1",
    }
    subprocess.run(["xauth", "add", ":0", ".", os.urandom(16).hex()], env=desktop, check=True)  # or Xlib prints

    def start(name, argv, ready, cwd=home, **variables):
        with (log := folder / f"{name}.log").open("a") as output:
            process = subprocess.Popen(argv, cwd=cwd, env=desktop | variables, stdout=output, stderr=output)
        deadline = time.monotonic() + 300
        while not ready():
            if process.poll() is not None or time.monotonic() > deadline:
                sys.exit(f"The {name} did not start:\n{log.read_text()[-2000:]}")
            time.sleep(0.1)

    def managed():
        return subprocess.run(["wmctrl", "-m"], env=desktop, capture_output=True).returncode == 0

    # The server leaks an X connection with each screenshot, and dies when they run out.
    screen = ["Xvfb", ":0", "-screen", "0", "800x600x24", "-nolisten", "tcp", "-nolock", "-noreset"]
    start("screen", [*screen, "-maxclients", "2048"], Path("/tmp/.X11-unix/X0").exists)
    start("window manager", ["openbox"], managed)
    guest = [guest_python, "main.py", "--port", str(GUEST_PORT)]
    start("guest", guest, lambda: listens(GUEST_PORT), folder / "server", PYTHONPATH=str(folder / "guest_stubs"))
    scorer = [Path(os.environ["WAA_PYTHON"]).absolute(), SCORER, "--guest", "127.0.0.1", "--examples", folder / "tasks"]
    start("scorer", scorer, lambda: listens(SCORER_PORT), waa / "client", PYTHONPATH=str(folder / "scorer_stubs"))
    return subprocess.run(command, env=os.environ | {"HF_HUB_OFFLINE": "1"}).returncode


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2:]))
