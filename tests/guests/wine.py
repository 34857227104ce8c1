"""A Windows desktop under Wine, with a guest server and our scorer on their usual ports.

With WAA_ROOT and WAA_PYTHON, the server and the scorer's client are WAA's own. Otherwise stand-ins take their place.
Wine is no sandbox, so only scripted agents may act here.
"""

import os
import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx
import pytest
from own_network import listens, own_network, running

HERE = Path(__file__).parent
SCORER = HERE.parents[1] / "waa_rl/envs/waa/scorer.py"
PYTHON = Path(os.environ.get("WAA_RL_TEST_WINDOWS_PYTHON", HERE.parents[1] / ".venv-windows")).absolute()
ADDRESSES = {"server_url": "http://127.0.0.1:5000", "evaluate_url": "http://127.0.0.1:5050"}
REGISTRY = r"""REGEDIT4

[HKEY_CURRENT_USER\Software\Wine\Explorer]
"Desktop"="shell"

[HKEY_CURRENT_USER\Software\Wine\Explorer\Desktops]
"shell"="1440x900"
"""


class Wine:
    def __init__(self, folder):
        self.home = folder / "prefix/drive_c/users/Docker"
        self.programs = folder / "prefix/drive_c/python"

    def run(self, source):
        """Returns what Python prints in a process of its own."""
        request = {"command": ["python", "-c", source]}
        done = httpx.post(f"{ADDRESSES['server_url']}/execute", json=request, timeout=150, trust_env=False).json()
        assert done.get("returncode") == 0, done
        return done["output"].strip()

    def launch(self, source, program):
        """Starts Python under that name, and leaves it running."""
        shutil.copy(self.programs / "python.exe", self.programs / program)
        command = [rf"C:\python\{program}", "-c", source]
        nothing = "stdin=s.DEVNULL, stdout=s.DEVNULL, stderr=s.DEVNULL, creationflags=s.DETACHED_PROCESS"
        pid = int(self.run(f"import subprocess as s; print(s.Popen({command!a}, {nothing}).pid)"))
        (self.programs / program).unlink()  # Otherwise it would hide the real program of that name.
        return pid


def _servers(folder):
    """The guest server's arguments, and the scorer's interpreter and folder."""
    if not os.environ.get("WAA_ROOT"):
        return [str(HERE / "guest_server.py"), "127.0.0.1"], sys.executable, HERE / "client"
    waa = Path(os.environ["WAA_ROOT"]).resolve() / "src/win-arena-container"
    shutil.copytree(waa / "vm/setup/server", folder, dirs_exist_ok=True)  # It writes beside its source.
    (folder / "easyocr.py").touch()  # It needs torch, and no stock task uses it.
    return ["main.py"], os.environ["WAA_PYTHON"], waa / "client"


@contextmanager
def wine_desktop(folder):
    if not (shutil.which("wine") and shutil.which("Xvfb") and (PYTHON / "python.exe").exists()):
        pytest.skip("needs wine, Xvfb and `make windows-python`")
    wine, display = Wine(folder), folder / "display"
    with ExitStack() as stack:
        stack.enter_context(own_network())
        screen = ["Xvfb", "-displayfd", "1", "-screen", "0", "1440x900x24", "-nolisten", "tcp", "-nolisten", "unix"]
        stack.enter_context(running(["sh", "-c", 'exec "$0" "$@" 2>/dev/null', *screen], display, display.read_text))
        variables = {
            "PATH": os.environ["PATH"],
            "HOME": str(folder),
            "USER": "Docker",  # WAA's server clears the Downloads of this user.
            "LANG": "C.UTF-8",
            "DISPLAY": f":{display.read_text().strip()}",
            "WINEPREFIX": str(folder / "prefix"),
            "WINEDEBUG": "-all",
            "WINEDLLOVERRIDES": "mscoree,mshtml,winemenubuilder.exe=",
        }
        stack.callback(subprocess.run, ["wineserver", "--kill"], env=variables)
        (folder / "desktop.reg").write_text(REGISTRY)
        for command in (["wine", "regedit", folder / "desktop.reg"], ["wineserver", "--wait"]):
            subprocess.run(command, env=variables, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        for link in [path for path in wine.home.iterdir() if path.is_symlink()]:  # Wine points them at HOME.
            link.unlink()
            link.mkdir()
        wine.programs.mkdir()
        for path in PYTHON.iterdir():
            (wine.programs / path.name).symlink_to(path)
        (server := folder / "server").mkdir()
        arguments, python, client = _servers(server)
        # Under Wine, Python cannot write its output to a plain file, so it gets a pipe.
        guest = ["bash", "-c", 'exec wine "$@" > >(cat) 2>&1', "bash", r"C:\python\python.exe", *arguments]
        variables["WINEPATH"] = r"C:\python\Library\bin"
        options = {"env": variables, "cwd": server, "stdin": subprocess.DEVNULL}
        stack.enter_context(running(guest, folder / "guest.log", lambda: listens(5000), **options))
        scorer = [python, "-B", SCORER, "--guest", "127.0.0.1", "--examples", server]
        options = {"env": {"PYTHONPATH": str(server)}, "cwd": client}
        stack.enter_context(running(scorer, folder / "scorer.log", lambda: listens(5050), **options))
        yield wine
