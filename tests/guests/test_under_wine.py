"""Our code for the guest, on Windows Python and against real windows."""

import asyncio
import json
import re
import time
from dataclasses import replace

import pytest
from chat_server import ChatServer, says
from support import run
from wine import ADDRESSES, wine_desktop

import waa_rl
from waa_rl.actions import Done, Key, KeyDown, KeyUp, Type
from waa_rl.envs.templates.library import Trial
from waa_rl.envs.waa import WaaEnv, commands
from waa_rl.episode import Fault
from waa_rl.runs.episodes import read_records, screen_path

pytestmark = pytest.mark.long

ENV = WaaEnv(templates="shipped", quiet_seconds=0.2, **ADDRESSES)
TASKS = {task.id: task for task in ENV.local_tasks().train}
OWN = "app: editor\ninstruction: Write ok.\nfiles: {'NAME': old}\nopen: 'NAME'\ncheck: {'NAME': {text: ok}}\n"
SAVE, SELECT_ALL = Key(("ctrl", "s")), Key(("ctrl", "a"))
USER32 = "import ctypes; user32 = ctypes.windll.user32; "
QUESTION = USER32 + "print(user32.MessageBoxW(0, 'Sure?', 'Rename', 4), file=open('C:/users/Docker/AppData/said', 'w'))"
STUBBORN = """
import tkinter
window = tkinter.Tk()
window.title("Stubborn")
window.protocol("WM_DELETE_WINDOW", lambda: None)
window.mainloop()
"""


@pytest.fixture(scope="module")
def wine(tmp_path_factory):
    with wine_desktop(tmp_path_factory.mktemp("wine")) as wine:
        yield wine


def play(task, *actions, env=ENV, scored=True):
    """Returns the reward, if the episode is `scored`."""

    async def episode():
        (desktop,) = env.desktops()
        try:
            await desktop.reset(task)
            for action in actions:
                await desktop.step(action)
            return await desktop.score(task, Done()) if scored else None
        finally:
            await desktop.close()

    return asyncio.run(episode())


def own(folder, name="a.txt"):
    (folder / "own.yaml").write_text(OWN.replace("NAME", name))
    env = replace(ENV, templates=str(folder / "own.yaml"))
    return env.local_tasks().train[0], env


def in_front(wine):
    return json.loads(wine.run(commands.front_window()[-1]))


def is_open(wine, title):
    return wine.run(f"{USER32}print(user32.FindWindowW(None, {title!a}))") != "0"


def show(wine, title, source, program):
    pid, deadline = wine.launch(source, program), time.monotonic() + 60
    while not is_open(wine, title):
        assert time.monotonic() < deadline
    return pid


def saved(wine):
    (path,) = wine.home.glob("Tasks/*/*.txt")
    return path.read_text(encoding="utf-8-sig")


def test_text_arrives_as_written_even_under_caps_lock(wine, tmp_path):
    task, env = own(tmp_path)
    text = "Aa 1!@#$%^&*()_+-=[]{};':\",./<>?`~\\|\n\tend"
    play(task, Key(("capslock",)), SELECT_ALL, Type(text), SAVE, env=env, scored=False)
    assert saved(wine) == text


@pytest.mark.parametrize(
    ("held", "actions", "wanted"),
    [
        ("ctrl", [Key(("a",))], "z"),
        ("ctrl", [Type("a")], "z"),
        ("ctrl", [Key(("ctrl", "home")), Key(("a",))], "z"),
        ("shift", [Type("Ab")], "ABzold"),
    ],
)
def test_a_held_key_survives_typing(wine, tmp_path, held, actions, wanted):
    task, env = own(tmp_path)
    holding = KeyDown((held,)), *actions, KeyUp((held,))
    play(task, Key(("ctrl", "home")), *holding, Type("z"), SAVE, env=env, scored=False)
    assert saved(wine).strip() == wanted


def test_the_last_episodes_answer_cannot_be_pasted(wine, tmp_path):
    task, env = own(tmp_path, "100% é & 日本.txt")
    copy, paste = Key(("ctrl", "c")), Key(("ctrl", "v"))
    assert play(task, SELECT_ALL, Type("ok"), SELECT_ALL, copy, Type("x"), SELECT_ALL, paste, SAVE, env=env) == 1
    assert play(task, SELECT_ALL, paste, SAVE, env=env) == 0


def test_notepad_forgets_its_tabs_and_searches(wine):
    package = wine.home / "AppData/Local/Packages/Microsoft.WindowsNotepad_8wekyb3d8bbwe"
    for name in ("LocalState/TabState/1.bin", "LocalState/WindowState/1.0.bin", "Settings/settings.dat", "AC/other"):
        (package / name).parent.mkdir(parents=True, exist_ok=True)
        (package / name).touch()
    play(TASKS["explorer-rename"], scored=False)
    assert [path.name for path in package.rglob("*") if path.is_file()] == ["other"]


def test_unsaved_text_is_dropped_without_a_kill(wine, tmp_path, caplog):
    task, env = own(tmp_path)
    play(task, Type("unsaved"), env=env, scored=False)
    with caplog.at_level("DEBUG", "waa_rl"):
        assert play(task, SELECT_ALL, Type("ok"), SAVE, env=env) == 1
    assert "Killed" not in caplog.text


def test_a_question_of_explorers_is_answered_with_no(wine):
    show(wine, "Rename", QUESTION, "explorer.exe")
    wine.run(commands.end_windows(30, [])[-1])  # Unlike Windows, Wine would let `close_all` dismiss it.
    assert (wine.home / "AppData/said").read_text() == "7\n" and not is_open(wine, "Rename")


def test_an_explorer_that_ignores_every_request_is_ended_unless_it_is_spared(wine):
    show(wine, "Stubborn", STUBBORN, "explorer.exe")
    play(TASKS["notepad-append"], env=replace(ENV, spared_windows=["stub*"]), scored=False)
    assert is_open(wine, "Stubborn") and "Notepad" in in_front(wine)
    play(TASKS["notepad-append"], env=replace(ENV, settle_seconds=1), scored=False)
    assert not is_open(wine, "Stubborn")


def test_a_lock_screen_is_a_fault(wine):
    pid = wine.launch("import time; time.sleep(600)", "LogonUI.exe")
    try:
        with pytest.raises(Fault, match=r"start.*LogonUI"):
            play(TASKS["notepad-append"], scored=False)
    finally:
        wine.run(f"import os; os.kill({pid}, 9)")


def test_a_folder_opens_in_front_with_fixed_times_and_downloads_is_cleared(wine):
    (wine.home / "Downloads/Größe").mkdir()
    assert play(TASKS["explorer-rename"]) == 0
    assert "Desk" in in_front(wine) and not list((wine.home / "Downloads").iterdir())
    assert {time.gmtime(path.stat().st_mtime)[:3] for path in wine.home.glob("Tasks/*/Desk/*")} == {(2024, 1, 1)}


def test_a_solution_pays_and_a_copy_with_a_byte_order_mark_does_too(wine):
    assert play(Trial("solution").of(TASKS["explorer-extract"])) == 1

    async def copied():
        (desktop,), task = ENV.desktops(), TASKS["notepad-save-as"]
        await desktop.reset(task)
        (path,) = wine.home.glob("Tasks/*/*.txt")
        path.with_stem(ENV.library.variant_of(task).params["new"]).write_text(saved(wine), encoding="utf-8-sig")
        reward = await desktop.score(task, Done())
        await desktop.close()
        return reward

    assert asyncio.run(copied()) == 1


def scripted_teacher(body):
    """Appends the word that the instruction names. The prompt lists the steps so far."""
    prompt = json.dumps(body["messages"][1:])
    if not (asked := re.search(r"(?:Add|lacks) (\w+)", prompt)):
        return says("CLICK(x=0.5, y=0.5)")
    steps = 'KEY(key="ctrl+end")', f'TYPE(text="{asked[1]}")', 'KEY(key="ctrl+s")', "DONE()"
    return says(steps[sum(mark in prompt for mark in ("ctrl+end", "TYPE(", "ctrl+s"))])


def test_a_scripted_teachers_episodes_are_collected_taught_and_evaluated(wine, tmp_path):
    addresses = [f"env.{name}={url}" for name, url in ADDRESSES.items()]
    env = "env=waa", *addresses, "env.templates=shipped", "env.task_ids=[notepad-append]", "env.quiet_seconds=0.2"
    with ChatServer(scripted_teacher) as teacher:
        asking = *teacher.settings[1:], "policy.dialect=calls", "policy.history=5"
        run(tmp_path / "shown", *env, *asking, "mode=collect", "collect.episodes=2")
        assert run(tmp_path / "judged", *env, *asking, "mode=eval", "trainer.eval_episodes=2") == 1
    assert [record["reward"] for record in read_records(tmp_path / "shown/episodes")] == [1, 1]
    teaching = "mode=sft", f"sft.data={tmp_path}/shown", "policy.history=3", "trainer.steps=60", "trainer.lr=3e-3"
    run(tmp_path / "taught", *env, *teaching, "trainer.eval_episodes=0")
    # Wine is no sandbox, so the student does not act there. It is judged on the screens of held-out episodes.
    student = waa_rl.load_agent(tmp_path / "taught", gpu=False)
    for record in read_records(tmp_path / "judged/episodes"):
        screen = screen_path(tmp_path / "judged/episodes", record["turns"][0]["screen"])
        assert list(student.act(screen, record["task"]["instruction"]).actions) == [Key(("ctrl", "end"))]


PAD = r"""windows:
  command: notepad.exe
  registry: HKCU\Software\Microsoft\Notepad
  appdata: '%APPDATA%\Pad'
"""
WRAP = "app: pad\ninstruction: Turn wrapping off.\ncheck:\n  ~/registry: {settings: {KEY: 0}}\n"


def test_an_applications_registry_keys_and_folders_are_checked_and_put_back(wine, tmp_path):
    for folder, text in (("apps", PAD), ("tasks", WRAP.replace("KEY", r"HKCU\Software\Microsoft\Notepad\fWrap"))):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "pad.yaml").write_text(text)
    (settings := wine.home / "AppData/Roaming/Pad/pad.ini").parent.mkdir()
    settings.write_text("[view]\nzoom=1\n")
    env = replace(ENV, templates=str(tmp_path / "tasks"), apps=str(tmp_path / "apps"))
    (task,), toggle = env.local_tasks().train, (Key(("alt", "e")), Key(("w",)))
    assert play(task, *toggle, env=env) == 1
    assert play(task, env=env) == 0

    async def with_a_stray_setting():
        (desktop,) = env.desktops()
        await desktop.reset(task)
        for action in toggle:
            await desktop.step(action)
        settings.write_text("[view]\nzoom=2\n")
        reward = await desktop.score(task, Done())
        await desktop.close()
        return reward, desktop.score_note

    reward, note = asyncio.run(with_a_stray_setting())
    assert reward == 0 and "~/AppData/Roaming/Pad/pad.ini: view/zoom" in note
    assert play(task, *toggle, env=env) == 1 and "zoom=1" in settings.read_text()

    (tmp_path / "tasks/pad.yaml").write_text(WRAP.replace("KEY: 0", "Software/Microsoft/Notepad/fWrap: 1"))
    env = replace(env)
    with pytest.raises(Fault, match=r"setup.*holds before anything is done"):
        play(env.local_tasks().train[0], env=env)
