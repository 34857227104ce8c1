"""The Windows templates' set-up and check, as the guest runs them: real commands, in a Python with no packages."""

import asyncio
import io
import os
import shutil
import subprocess
import sys

import docx
import openpyxl
import pytest
from fake_vm import FakeVm
from openpyxl.styles import Font

from waa_rl.actions import Done, Fail
from waa_rl.authoring.trials import CLEAN, Finding, TemplateTries
from waa_rl.envs.templates.library import Trial
from waa_rl.envs.waa import WaaEnv
from waa_rl.envs.waa.from_template import as_waa_task
from waa_rl.episode import Fault

ENV = WaaEnv(templates="shipped")
TASKS = {task.id: task for task in ENV.local_tasks().train}
GUEST_PYTHON = os.environ.get("WAA_PYTHON", sys.executable)  # Python 3.9, where there is one


def in_guest(home, command):
    done = subprocess.run([GUEST_PYTHON, "-S", *command[1:]], env={"HOME": home}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def set_up(home, name, trial="solution"):
    """The episode, and its folder."""
    for folder in ("Desktop", "Documents"):
        (home / folder).mkdir(exist_ok=True)
    (home / "Documents/mine.txt").write_text("The user's own")
    episode = as_waa_task(ENV.library, Trial(trial).of(TASKS[name]))
    for step in episode.task.spec["config"][:-1]:  # The last step opens a window, which the tests under Wine cover.
        in_guest(home, step["parameters"]["command"])
    (folder,) = (home / "Tasks").iterdir()
    return episode, folder


def save_as_windows_would(folder):
    """Notepad writes CRLF and perhaps a byte order mark, and Explorer and Office leave files of their own."""
    for path in list(folder.rglob("*")):
        if path.suffix == ".txt" and path.parent == folder:
            path.write_bytes(path.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
        elif path.suffix in (".xlsx", ".docx"):
            path.with_name(f"~${path.name}").write_text("locked")
            path.with_name(f".~lock.{path.name}#").write_text("locked")
        elif path.is_dir():
            (path / "desktop.ini").write_text("[ViewState]")


@pytest.mark.parametrize("name", TASKS)
def test_a_solution_pays_as_windows_saves_it_and_not_with_a_stray_file(tmp_path, name):
    episode, folder = set_up(tmp_path, name)
    untouched = {path: file.data for path, file in episode.variant.originals.items() if file}
    save_as_windows_would(folder)
    for path, data in untouched.items():
        if path not in episode.variant.solution.files and (folder / path).exists():
            (folder / path).write_bytes(data)
    assert in_guest(tmp_path, episode.check) == "passed"
    for stray, said in (folder / "New folder", "New folder"), (tmp_path / "Desktop/copy", "~/Desktop/copy"):
        stray.mkdir()
        assert f"not asked for: {said}: it is new" in in_guest(tmp_path, episode.check)
        stray.rmdir()


@pytest.mark.long
@pytest.mark.skipif(not shutil.which("soffice"), reason="needs LibreOffice")
@pytest.mark.parametrize("name", [name for name in TASKS if name.startswith(("calc", "writer"))])
def test_a_solution_pays_as_libreoffice_saves_it(tmp_path, tmp_path_factory, name):
    episode, folder = set_up(tmp_path, name)
    (path,), profile, out = folder.iterdir(), tmp_path_factory.getbasetemp() / "office", tmp_path / "out"
    office = ["soffice", f"-env:UserInstallation={profile.as_uri()}", "--headless"]
    subprocess.run([*office, "--convert-to", path.suffix[1:], "--outdir", out, path], check=True)
    assert (out / path.name).read_bytes() != path.read_bytes()
    (out / path.name).replace(path)
    assert in_guest(tmp_path, episode.check) == "passed"


def test_a_file_that_is_moved_out_of_the_episodes_folder_is_not_deleted(tmp_path):
    episode, folder = set_up(tmp_path, "explorer-delete", "nothing")
    for path in list(folder.glob(f"Shared/{episode.variant.params['who']} *")):
        path.rename(tmp_path / "Documents" / path.name)
    assert "not asked for: ~/Documents/" in in_guest(tmp_path, episode.check)


def test_harm_to_the_users_own_files_costs_the_reward(tmp_path):
    episode, _ = set_up(tmp_path, "notepad-append")
    (tmp_path / "Documents/mine.txt").write_text("")
    assert "~/Documents/mine.txt: its content has changed" in in_guest(tmp_path, episode.check)


def test_an_episode_is_confined_until_it_leaves_something_outside_its_folder(tmp_path):
    episode, folder = set_up(tmp_path, "notepad-append")
    (folder / "stray.txt").touch()
    assert in_guest(tmp_path, episode.confinement) == "confined"
    (tmp_path / "Desktop/stray.txt").touch()
    assert in_guest(tmp_path, episode.confinement) == ""


def test_the_whole_header_row_may_be_bold_but_no_other_paragraph_a_heading(tmp_path):
    episode, folder = set_up(tmp_path, "calc-bold-header")
    (path,) = folder.iterdir()
    book = openpyxl.load_workbook(io.BytesIO(path.read_bytes()))
    book.active.row_dimensions[1].font = book.active["F1"].font = Font(name="Calibri", size=11, bold=True)
    book.save(path)
    assert in_guest(tmp_path, episode.check) == "passed"
    episode, folder = set_up(tmp_path, "writer-heading")
    (path,) = folder.iterdir()
    document = docx.Document(path)
    document.paragraphs[2].style = "Title"
    document.save(path)
    assert "paragraph 3/style went from nothing to 'title'" in in_guest(tmp_path, episode.check)


@pytest.mark.parametrize("name", TASKS)
def test_no_invented_attempt_is_paid(name):
    class Solved:
        async def untouched(self, task):
            return Finding(1.0)

    async def verdicts():
        variants = [ENV.variant(TASKS[name], 5, held_out=side) for side in (False, True)]
        tries = TemplateTries(Solved(), ENV.library, variants[:1], variants[1]).all()
        return [(await one.run()).verdict for one in tries if one.invented]

    found = asyncio.run(verdicts())
    assert len(found) >= 2 and set(found) == {CLEAN}


@pytest.mark.parametrize(
    ("score", "said", "final", "expected"),
    [
        (0, 'failed: "a.txt: it is new"', Done(), "a.txt: it is new"),
        (0, "passed", Fail(), "it ended with FAIL"),
        (0, "passed", Done(), "a save may be late"),
        (0, "", Done(), "did not run"),
    ],
)
def test_a_zero_is_explained_by_the_guest_or_is_a_fault(score, said, final, expected):
    async def scored(vm):
        env = vm.env(templates="shipped")
        (desktop,) = env.desktops()
        try:
            await desktop.reset(TASKS["notepad-append"])
            desktop.kind = "waa_rl"
            vm.guest["/execute"] = lambda real: (200, {"status": "success", "output": said, "returncode": 0})
            assert await desktop.score(TASKS["notepad-append"], final) == score
        except Fault as fault:
            return fault.message
        finally:
            await desktop.close()
        return desktop.score_note

    with FakeVm() as vm:
        assert expected in asyncio.run(scored(vm))
