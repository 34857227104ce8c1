"""What the guest server's clean-up leaves behind is removed, or it is a fault."""

import asyncio
import ctypes
import json
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest
from fake_vm import FakeVm, task_named
from sim_expert import expert_steps

from waa_rl.actions import Done
from waa_rl.envs.sim.env import sim_task
from waa_rl.envs.waa import commands
from waa_rl.envs.waa.in_guest import foreground, window_list, windows
from waa_rl.episode import Fault, Task

DOWNLOADS = "C:\\Users\\Docker\\Downloads"
SILENT = 200, {"status": "success", "output": "", "returncode": 0}


@pytest.fixture
def vm():
    with FakeVm() as vm:
        yield vm


def episodes(vm, *plans, **settings):
    """Each plan is a task's id and how many of its expert's actions to take. Returns the scores."""
    (desktop,), tasks = vm.env(**settings).desktops(), [task_named(vm, name) for name, _ in plans]

    async def go():
        scores = []
        try:
            for task, (name, count) in zip(tasks, plans, strict=True):
                await desktop.reset(task)
                family, layout = name.split("-")
                for _, action in expert_steps(sim_task(family, int(layout)))[:-1][:count]:
                    await desktop.step(action)
                scores.append(await desktop.score(task, Done()))
            return scores
        finally:
            await desktop.close()

    return asyncio.run(go())


def on_program(vm, module, answer):
    def execute(real):
        return answer(real) if module.__doc__ in vm.requests[-1].body["command"][-1] else real()

    vm.guest["/execute"] = execute


UNSAVED, SOLVED, INSTALLED = ("write_note-0", -1), ("press-3", None), ("install-0", None)


def test_a_save_prompt_costs_the_next_episode_its_reward_unless_it_is_killed(vm):
    assert episodes(vm, UNSAVED, SOLVED, spared_windows=["no?e"]) == [0, 0]
    assert episodes(vm, UNSAVED, SOLVED, ("write_note-0", None), SOLVED) == [0, 1, 1, 1]
    assert [details for event, details in vm.events if event == "kill"] == [{"window": "Note"}] * 2


def test_a_window_that_cannot_be_ended_is_a_fault(vm):
    output = json.dumps({"killed": [], "left": ["Delete File"], "faults": [], "warnings": []})
    on_program(vm, windows, lambda real: (200, SILENT[1] | {"output": output}))
    with pytest.raises(Fault, match=r"cleanup.*Delete File.*env.spared_windows"):
        episodes(vm, SOLVED)
    assert vm.count("/setup") == 0


def test_a_guest_that_never_lists_windows_gets_one_warning_and_one_that_stops_is_a_fault(vm, caplog):
    on_program(vm, windows, lambda real: SILENT)
    assert episodes(vm, SOLVED, SOLVED) == [1, 1] and caplog.text.count("does not list its windows") == 1
    on_program(vm, windows, lambda real: SILENT if vm.count("/setup") > 2 else real())
    with pytest.raises(Fault, match="no longer lists"):
        episodes(vm, SOLVED, SOLVED)


def test_without_close_all_nothing_is_killed(vm):
    episodes(vm, UNSAVED, SOLVED, cleanup=["clear_task_files"])
    assert "kill" not in dict(vm.events)


def test_a_folder_in_downloads_is_moved_away_with_one_warning(vm, caplog):
    assert episodes(vm, INSTALLED, INSTALLED, SOLVED) == [1, 1, 1]
    assert vm.count("/setup/clear_task_files") == 5 and caplog.text.count(f"Moved {DOWNLOADS}\\Shop") == 1


def test_what_cannot_be_moved_is_a_fault_unless_it_is_spared(vm):
    on_program(vm, commands.downloads, lambda real: SILENT)
    with pytest.raises(Fault, match=r"cleanup.*Downloads\\Shop.*env.spared_files"):
        episodes(vm, INSTALLED, SOLVED)
    assert episodes(vm, SOLVED, spared_files=["sh*"]) == [1]


def test_the_folders_of_a_stock_set_up_are_cleared_too(vm, caplog):
    step = {"type": "create_folder", "parameters": {"path": f"{DOWNLOADS}\\Fun"}}
    (desktop,), task = vm.env().desktops(), Task("t", "Look", spec={"config": [step], "evaluator": {"func": "x"}})

    async def twice():
        await desktop.reset(task)
        await desktop.reset(task)
        await desktop.close()

    asyncio.run(twice())
    assert f"Moved {DOWNLOADS}\\Fun" in caplog.text


@pytest.mark.parametrize("name", ["a (1)", "it's [x]) from é", '"); raise SystemExit #'])
def test_only_the_paths_that_failed_are_named(vm, name):
    failed, cleared = [f"{DOWNLOADS}\\{name}"], [f"{DOWNLOADS}\\gone.txt"]
    said = f"Failed to remove ({failed}) but sucessfully cleared ({cleared}) from {DOWNLOADS!r}."
    vm.guest["/setup/clear_task_files"] = 200, said
    with pytest.raises(Fault) as caught:
        episodes(vm, SOLVED)
    assert f"remove {failed[0]}, which" in caught.value.message


def test_a_failure_in_other_words_is_a_fault(vm):
    vm.guest["/setup/clear_task_files"] = 200, "Failed to remove some files"
    with pytest.raises(Fault, match=r"cleanup.*some files"):
        episodes(vm, SOLVED)


def test_a_route_that_the_guest_lacks_is_named_with_its_fix(vm):
    vm.guest["/setup/clear_task_files"] = 500, "Currently not supported on Linux."
    with pytest.raises(Fault, match=r"cannot do clear_task_files; take it out of env\.cleanup"):
        episodes(vm, SOLVED)


def test_the_guests_program_moves_folders_and_deletes_nothing(tmp_path):
    folder = tmp_path / "Downloads" / "it's é"
    folder.mkdir(parents=True)
    (folder / "mine.txt").write_text("kept")
    _, *arguments = commands.move_away([str(folder), str(tmp_path / "gone")], 0)
    assert arguments[-1].isascii()
    subprocess.run([sys.executable, *arguments], env=os.environ | {"TMPDIR": str(tmp_path)}, check=True)
    assert not folder.exists()
    assert [path.read_text() for path in tmp_path.glob("waa_rl_leftovers/*/*/mine.txt")] == ["kept"]


class Windows:
    """A stand-in for the parts of Windows that Wine lacks: cloaked windows, Windows Terminal and the shell's restart.

    A window's handle is its place in `open`, from 1. No window heeds a message.
    """

    def __init__(self, console_class):
        def window(title, pid, program, kind="Frame", visible=True, cloaked=0, style=0):
            return SimpleNamespace(**locals())

        self.killed, self.has_taskbar_again = [], True
        self.open = [
            window("The guest server", 10, "powershell.exe", console_class),
            window("Program Manager", 20, "explorer.exe", "Progman"),
            window("", 21, "widgets.exe"),
            window("Windows Input Experience", 22, "TextInputHost.exe", "Windows.UI.Core.CoreWindow"),
            window("Settings", 23, "ApplicationFrameHost.exe", cloaked=2),
            window("Hidden", 24, "service.exe", visible=False),
            window("Overlay", 25, "overlay.exe", style=0x80),
            window(window_list.SERVER_TITLE, 26, "powershell.exe"),
            window("Delete File", 20, "Explorer.EXE", "#32770"),
            window("Close all tabs?", 30, "WindowsTerminal.exe"),
            window("Save Document?", 40, "soffice.bin"),
            window("a.odt", 40, "soffice.bin"),
            window("My monitor", 50, "monitor.exe"),
            window("Its settings", 50, "monitor.exe"),
        ]

    def kill(self, pid, _signal):
        self.killed.append(pid)

    def EnumWindows(self, note, _):
        all(note(handle, None) for handle, window in enumerate(self.open, 1) if window.pid not in self.killed)

    def GetWindowTextW(self, handle, buffer, _):
        buffer.value = self.open[handle - 1].title

    def GetClassNameW(self, handle, buffer, _):
        buffer.value = self.open[handle - 1].kind

    def GetWindowThreadProcessId(self, handle, pid):
        pid._obj.value = self.open[handle - 1].pid

    def QueryFullProcessImageNameW(self, pid, _flags, buffer, _size):
        buffer.value = "C:\\Programs\\" + next(window.program for window in self.open if window.pid == pid)

    def DwmGetWindowAttribute(self, handle, _attribute, cloaked, _size):
        cloaked._obj.value = self.open[handle - 1].cloaked

    def GetWindowLongW(self, handle, _):
        return self.open[handle - 1].style

    def IsWindowVisible(self, handle):
        return self.open[handle - 1].visible

    def OpenProcess(self, _access, _inherit, pid):
        return pid

    def FindWindowW(self, *_):
        return 2 if self.has_taskbar_again or 20 not in self.killed else 0

    GetConsoleWindow = GetAncestor = CloseHandle = IsWindowEnabled = PostMessageW = lambda *_: 1
    OpenClipboard = EmptyClipboard = CloseClipboard = GetAsyncKeyState = keybd_event = lambda *_: 1


@pytest.fixture
def clean_up(monkeypatch, capsys, tmp_path):
    def clean_up(guest):
        libraries = SimpleNamespace(user32=guest, kernel32=guest, dwmapi=guest)
        monkeypatch.setattr(ctypes, "windll", libraries, raising=False)
        monkeypatch.setattr(ctypes, "WINFUNCTYPE", lambda *_: lambda function: function, raising=False)
        monkeypatch.setattr(window_list, "sys", SimpleNamespace(platform="win32"))
        monkeypatch.setattr(window_list, "os", SimpleNamespace(getppid=lambda: 9))
        monkeypatch.setattr(windows, "os", SimpleNamespace(kill=guest.kill))
        monkeypatch.setattr(windows, "subprocess", SimpleNamespace(Popen=lambda *_, **__: None, DEVNULL=None))
        for name in ("DYING_SECONDS", "TASKBAR_SECONDS"):
            monkeypatch.setattr(windows, name, 0)
        for name in ("APPDATA", "LOCALAPPDATA"):
            monkeypatch.setenv(name, str(tmp_path))
        windows.main(0, ["my mon*"])
        return json.loads(capsys.readouterr().out)

    return clean_up


@pytest.mark.parametrize(
    ("console", "killed", "terminal"),
    [("ConsoleWindowClass", [20, 30, 40], []), ("PseudoConsoleWindow", [20, 40], ["Close all tabs?"])],
)
def test_on_windows_it_never_kills_the_server_or_a_spared_program(clean_up, tmp_path, console, killed, terminal):
    setting = '<item oor:path="/org.openoffice.Office.Common/Misc"><prop oor:name="A"/></item>\r\n'
    recovery = '<item oor:path="/org.openoffice.Office.Recovery/RecoveryList"><node oor:name="r"/></item>\r\n'
    profile = tmp_path / "LibreOffice/4/user/registrymodifications.xcu"
    profile.parent.mkdir(parents=True)
    profile.write_bytes((setting + recovery + setting).encode())
    guest = Windows(console)
    report = clean_up(guest)
    assert sorted(guest.killed) == killed
    assert report["left"] == [*terminal, "Its settings"] and not report["faults"]
    assert profile.read_bytes() == (setting * 2).encode()


def test_a_taskbar_that_does_not_come_back_is_a_fault(clean_up):
    guest = Windows("ConsoleWindowClass")
    guest.has_taskbar_again = False
    assert "taskbar" in clean_up(guest)["faults"][0]


@pytest.mark.parametrize(("session", "is_locked"), [(1, False), (2, True)])
def test_only_a_lock_screen_in_the_servers_own_session_counts(session, is_locked):
    processes = [foreground.Process(2, 50, "python.exe"), foreground.Process(session, 60, "LogonUI.exe")]
    assert foreground.is_locked(processes, 50) == is_locked
