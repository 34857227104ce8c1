"""Applications that a user brings as YAML files, in real sandboxes."""

import asyncio
import shutil
from pathlib import Path
from textwrap import dedent

import pytest
from support import config_of, read, run, staged
from test_linux import AUDIT, episode, follow_expert, named, needs_sandbox, point, run_async

from waa_rl.actions import types as a
from waa_rl.envs.apps import read_apps
from waa_rl.envs.linux import LinuxEnv, Widget
from waa_rl.envs.linux.idle_noise import SAMPLES, IdleRun, noise_in
from waa_rl.envs.linux.labels import labels_of
from waa_rl.envs.state.files import Stored
from waa_rl.envs.state.noise import Noise
from waa_rl.envs.templates.sql import Database
from waa_rl.episode import Fault
from waa_rl.errors import UserError

APPS = Path(__file__).with_name("apps")
PROGRAMS = "geany", "sqlitebrowser"
needs_programs = pytest.mark.skipif(not all(map(shutil.which, PROGRAMS)), reason=f"needs {' and '.join(PROGRAMS)}")
TEMPLATES = {
    "geany": """
        app: geany
        instruction: Add $new at the end, save, and hide the sidebar.
        params: {file: word, new: word}
        files: {Documents/$file.txt: [first]}
        open: Documents/$file.txt
        check:
          Documents/$file.txt: {text: [first, $new]}
          .config/geany/geany.conf: {settings: {geany/sidebar_visible: false}}
        expert:
          - {key: ctrl+end, why: To the end.}
          - {type: $new, why: The new line.}
          - {key: ctrl+s, why: Save.}
          - {click: View, why: Its menu.}
          - {click: {name: Show Sidebar, checked: true, enabled: true}, why: It is on.}
    """,
    "sqlitebrowser": """
        app: sqlitebrowser
        instruction: Rename $old to $new, and write the changes.
        params: {'old, other, new': word}
        files:
          shop.db: {sql: "create table items (name text); insert into items values ($old), ($other)"}
        open: shop.db
        check:
          shop.db: {query: 'select name from items where name in ($old, $new)', rows: [[$new]]}
        expert:
          - {click: Browse Data, why: The rows are there.}
          - {click: $old, why: Its cell.}
          - {type: "$new\\n", why: The new name.}
          - {key: ctrl+s, why: Write.}
    """,
    "desk": """
        app: desk
        instruction: Add the customer $who.
        params: {who: word}
        check:
          desk.db: {query: select name from customers where name = $who, rows: [[$who]]}
        expert:
          - {click: New customer, why: The form.}
          - {click: {name: Name, role: entry}, why: Its field.}
          - {type: "$who\\n", why: Enter sends it.}
    """,
}


def env_of(folder, template, apps=None, **settings):
    """`apps` maps file names to their text. Without it, the env has the applications beside this file."""
    (folder / "tasks").mkdir(exist_ok=True)
    (folder / "tasks/own.yaml").write_text(dedent(template))
    for name, text in (apps or {}).items():
        (folder / "apps").mkdir(exist_ok=True)
        (folder / "apps" / name).write_text(dedent(text))
    env = LinuxEnv(templates=str(folder / "tasks"), apps=str(folder / "apps" if apps else APPS), **settings)
    return env.local_tasks().train[0], env


def plain(app, more=""):
    return f"app: {app}\ninstruction: Do it.\ncheck: {{done.txt: exists}}\n{more}"


@needs_programs
@needs_sandbox
@pytest.mark.parametrize("name", TEMPLATES)
def test_a_gtk_a_qt_and_a_web_application_pass_the_audit(tmp_path, name):
    _, env = env_of(tmp_path, TEMPLATES[name])
    run(tmp_path / "run", "env=linux", f"env.apps={APPS}", f"env.templates={env.templates}", *AUDIT)
    (entry,) = read(tmp_path / "run/tasks.json")
    assert entry["audit"]["verdict"] == "clean" and len(entry["audit"]["trials"]) >= 5


@needs_programs
@run_async
async def test_what_was_learnt_hides_no_second_setting(tmp_path):
    task, env = env_of(tmp_path, TEMPLATES["geany"])
    async with episode(task, env) as (desktop, _):
        for name in ("View", "Show Line Numbers"):
            await desktop.step(a.Click(*await point(desktop, name=name)))
        assert await follow_expert(desktop, task) == 0 and "show_linenumber_margin" in desktop.score_note


@run_async
async def test_a_service_that_dies_is_a_fault_and_the_next_episode_has_a_new_one(tmp_path):
    task, env = env_of(tmp_path, TEMPLATES["desk"])
    async with episode(task, env) as (desktop, _):
        next(one for one in named(desktop, "python3") if "desk.py" in one.cmdline()[-1]).kill()
        with pytest.raises(Fault, match=r"crash.*service on port 8000"):
            await follow_expert(desktop, task)
        await desktop.reset(task)
        assert await follow_expert(desktop, task) == 1


FORM = """
import os, sys, gi
gi.require_version("Gtk", "3.0")
from gi.repository import Gtk
window, grid = Gtk.Window(title="Form"), Gtk.Grid()
for row, name in enumerate(("First", "Second")):
    grid.attach(Gtk.Label(label=name), 0, row, 1, 1)
    grid.attach(Gtk.Entry(), 1, row, 1, 1)
sees = [os.path.exists(path) for path in os.environ["LOOK"].split(":")]
grid.attach(Gtk.Label(label=f"{sees} {os.access(__file__, os.W_OK)} {len(sys.argv)}"), 0, 2, 2, 1)
window.add(grid)
window.add_events(1 << 8)
window.connect("button-press-event", lambda *_: open("done.txt", "w").close())
window.connect("destroy", Gtk.main_quit)
window.show_all()
Gtk.main()
"""


def form_files(folder):
    look = f"{folder}/apps/form.py:{folder}/apps/form.yaml"
    app = f"command: python3 $here/form.py\nmounts: form.py\nenv: {{LOOK: '{look}'}}\nopens: .zzq\n"
    return {"form.py": FORM, "form.yaml": app}


@run_async
async def test_a_mounted_program_sees_only_its_mounts_and_its_fields_take_their_labels(tmp_path):
    expert = "expert: [{click: {point: [0.8, 0.8]}, why: No widget is there.}]"
    task, env = env_of(tmp_path, plain("form", expert), form_files(tmp_path))
    async with episode(task, env) as (desktop, _):
        widgets = await desktop.widgets()
        assert sorted(one.name for one in widgets if one.role == "text") == ["First", "Second"]
        assert "[True, False] False 1" in [one.name for one in widgets]
        assert await follow_expert(desktop, task) == 1


@run_async
async def test_the_file_manager_hands_it_an_ending_that_the_system_does_not_know(tmp_path):
    task, env = env_of(tmp_path, plain("files", "files: {a.zzq: text}"), form_files(tmp_path))
    async with episode(task, env) as (desktop, _):
        await desktop.step(a.DoubleClick(*await point(desktop, name="a.zzq")))
        await desktop.step(a.Wait(1))
        assert "[True, False] False 2" in [one.name for one in await desktop.widgets()]


@run_async
async def test_a_program_built_on_chromium_has_a_tree(tmp_path):
    app = "command: /usr/lib/chromium/chromium --no-first-run --disable-gpu --app=data:text/html,%3Cbutton%3EHello"
    task, env = env_of(tmp_path, plain("shell"), {"shell.yaml": f"{app}\nlearn_noise: false"})
    async with episode(task, env) as (desktop, _):
        assert await point(desktop, name="Hello", role="button")


@run_async
async def test_a_task_spans_two_applications(tmp_path):
    template = """
        app: [calculator, editor]
        instruction: Work out 6 times 7, and put it in the note.
        files: {note.txt: ''}
        open: note.txt
        check: {note.txt: {text: 42}}
        expert:
          - {type: 6*7=, why: The calculator is in front.}
          - {key: ctrl+c, why: Copy.}
          - {key: alt+tab, why: To the editor.}
          - {key: ctrl+v, why: Paste.}
          - {key: ctrl+s, why: Save.}
    """
    task, env = env_of(tmp_path, template)
    async with episode(task, env) as (desktop, _):
        assert await follow_expert(desktop, task) == 1, desktop.score_note


@run_async
async def test_alt_tab_switches_windows_every_time(tmp_path):
    """If Alt is released before the window manager has seen Tab, it keeps the keyboard and the typing is lost."""
    steps = [
        "{key: alt+tab, why: Over.}",
        "{type: a, why: Type.}",
        "{key: ctrl+s, why: Save.}",
        "{key: alt+tab, why: Back.}",
    ]
    template = f"""
        app: [calculator, editor]
        instruction: Type.
        files: {{note.txt: ''}}
        open: note.txt
        check: {{note.txt: {{text: aaaaaaaa}}}}
        expert: [{", ".join(steps * 8)}]
    """
    task, env = env_of(tmp_path, template)
    async with episode(task, env) as (desktop, _):
        assert await follow_expert(desktop, task) == 1, desktop.score_note


@needs_sandbox
def test_a_program_that_fails_shows_its_output(tmp_path):
    app = "command: [sh, -c, 'echo no licence; echo call us >&2; exit 3']"
    with pytest.raises(UserError, match=r"(?s)broken\.yaml.*status 3.*no licence.*call us"):
        env_of(tmp_path, plain("broken"), {"broken.yaml": app})


HOOKS = """
def make(home, params):
    (home / "a.txt").write_text(params["word"])

def is_doubled(home, params):
    if "crash" in (home / "a.txt").read_text():
        raise ValueError("broken")
    return (home / "a.txt").read_text().strip() == 2 * params["word"]
"""


@pytest.mark.parametrize(
    "verify", ["{function: hooks.py:is_doubled}", "{command: sh check.sh $word$word}"], ids=["function", "command"]
)
@run_async
async def test_the_users_own_set_up_and_check(tmp_path, verify):
    (tmp_path / "tasks").mkdir()
    (tmp_path / "tasks/hooks.py").write_text(HOOKS)
    script = 'cd "$TASK_HOME"; grep -q crash a.txt && exit 1; grep -qx "$1" a.txt && echo pass || echo fail: not twice'
    (tmp_path / "tasks/check.sh").write_text(script)
    template = "app: editor\ninstruction: Double $word.\nparams: {word: word}\nsetup: {function: hooks.py:make}\n"
    task, env = env_of(tmp_path, f"{template}open: a.txt\ncheck: {{a.txt: exists}}\nverify: {verify}\n")

    async def reward_for(text):
        async with episode(task, env) as (desktop, _):
            for action in (a.Type(text), a.Key(("ctrl", "s"))):
                await desktop.step(action)
            return await desktop.score(task, a.Done()), desktop.score_note

    assert await reward_for(env.variant_of(task).params["word"]) == (1, "")
    reward, note = await reward_for("other")
    assert reward == 0 and note.startswith("`verify` says")
    with pytest.raises(Fault, match=r"score.*`verify` exited with status 1"):
        await reward_for("crash")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("comand: geany", "line 1: 'comand' is no key here. Did you mean"),
        ("title: Geany", "`command` is missing"),
        ("command: cd /opt && ./run", "no shell reads this line"),
        ("command: a\nmounts: [/]", "line 2: the sandbox has its own /"),
        ("url: https://example.com", "the sandbox has no network"),
        ("command: a\npackages: ['-o=x']", "no name of a Debian package"),
        ("windows: {command: a.exe, registry: HKCU\\Software}", "the application's own key"),
        ("windows: {command: a.exe, appdata: Roaming/x/../..}", "the application's own folder"),
        ("app: files\ninstruction: Do it.", "templates go in env.templates"),
    ],
)
def test_a_mistake_in_its_file_is_named(tmp_path, text, message):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(UserError, match=message):
        read_apps(str(tmp_path))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_notepad_saves_it_reads_the_same(tmp_path, encoding):
    (tmp_path / "My-App.YML").write_text('Command: run "a b" \nOpens: TXT, *.md\n', encoding, newline="\r\n")
    app = read_apps(str(tmp_path))["my-app"]
    assert app.command == ("run", "a b") and list(app.opens) == [".txt", ".md"]


@needs_sandbox
@pytest.mark.parametrize(("mounts", "message"), [("", "cannot see.*`mounts`"), ("mounts: gone", "this machine lacks")])
def test_a_program_that_the_sandbox_could_not_start_is_named(tmp_path, mounts, message):
    (tmp_path / "run").touch(0o755)
    _, env = env_of(tmp_path, plain("mine"), {"mine.yaml": f"command: {tmp_path}/run\n{mounts}"})
    with pytest.raises(UserError, match=message):
        asyncio.run(env.desktops()[0].probe())


def test_idle_runs_hide_no_more_than_they_have_changed():
    def database(seen, *more):
        made = "create table users (name, seen)", "create table visits (at)", f"insert into users values (7, {seen})"
        return {"app.db": Stored(Database([(sql, []) for sql in (*made, *more)]).data)}

    def run_with(name):
        opened = {f"{name}.txt": Stored(b"text")}
        end = database(2, "insert into visits values (2)") | opened | {f"{name}.txt.bak": Stored(b"text")}
        return IdleRun(database(1) | opened, {".lock-417"}, end)

    found = noise_in([], [run_with(name) for name in SAMPLES], database(1), Noise())
    assert found.keys == {"app.db": ["users/*/seen", "visits", "visits/*/at"]}
    assert set(found.paths) == {"*.txt.bak", ".lock-*"}


def test_an_open_menus_item_is_labelled_in_place_of_the_button_of_its_name():
    button, item = Widget("Delete", "button", (90, 0, 99, 9)), Widget("Delete...", "menu item", (0, 20, 9, 29))
    assert [label.box for label in labels_of([button, item])] == [item.box]
    assert [label.box for label in labels_of([button])] == [button.box]


def test_an_edit_of_its_file_changes_its_templates_fingerprints_but_a_comment_does_not(tmp_path):
    texts = "command: absent", "command: absent  # mine", "command: absent --safe"
    first, same, other = (env_of(tmp_path, plain("mine"), {"mine.yaml": text})[0].fingerprint for text in texts)
    assert first == same != other


def test_a_remote_job_gets_the_applications_files_and_packages_and_each_folder_of_templates(tmp_path):
    app = "command: $here/bin/run\nmounts: bin\npackages: not-installed-here\nprofile: {.rc: {copy: rc}}"
    (tmp_path / "apps/bin").mkdir(parents=True)
    _, env = env_of(tmp_path, plain("mine"), {"mine.yaml": app, "bin/run": "", "rc": "", "secret": ""})
    settings = f"env.apps={env.apps}", f"env.templates=[shipped,{env.templates}]", "launch=ssh", "launch.host=127.0.0.1"
    config = config_of("env=linux", *settings)
    assert len(config.env.local_tasks().train) == 43 and "not-installed-here" in config.env.system_packages()
    sent = {path.name for part in staged(config, tmp_path / "job").inputs.parts for path in part.files}
    assert sent == {"mine.yaml", "run", "rc", "own.yaml"}
