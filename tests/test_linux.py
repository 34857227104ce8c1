"""env=linux, with its real applications in real sandboxes."""

import asyncio
import functools
import json
import signal
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import psutil
import pytest
from manual import write_first_task
from support import cli, config_of, numbers, read, run, started, wait_for

from waa_rl.actions import types as a
from waa_rl.actions.keys import KEY_NAMES
from waa_rl.config.parse import as_values, parse_config
from waa_rl.envs.linux import LinuxDesktop, LinuxEnv, Widget, host
from waa_rl.envs.linux.home import home_files, window_box
from waa_rl.envs.linux.inputs import keysym
from waa_rl.envs.linux.launching import offered_apps
from waa_rl.envs.linux.sandbox import Limits, Sandbox
from waa_rl.envs.linux.widgets import find
from waa_rl.envs.pool import Pool
from waa_rl.envs.templates import Target
from waa_rl.episode import Fault
from waa_rl.errors import UserError
from waa_rl.runs.episodes import read_records

ENV = LinuxEnv()
TASKS = {task.id: task for task in ENV.local_tasks().train}
AUDIT = "mode=tasks", "tasks.audit=true", "tasks.variants=1"


def _unavailable():
    try:
        host.require_programs(list(ENV.applications.values()))
        host.require_sandbox()
    except UserError as error:
        return str(error)
    return ""


_skip_without_sandbox = pytest.mark.skipif(bool(why := _unavailable()), reason=why)


def needs_sandbox(test):
    return pytest.mark.long(_skip_without_sandbox(test))


def run_async(test):
    """So that a test can be written as a coroutine."""
    return needs_sandbox(functools.wraps(test)(lambda *args, **kwargs: asyncio.run(test(*args, **kwargs))))


@asynccontextmanager
async def episode(task, env=ENV):
    desktop = LinuxDesktop("test", env)
    try:
        yield desktop, await desktop.reset(task)
    finally:
        await desktop.close()


def own_template(folder, text, **settings):
    (folder / "own.yaml").write_text(f"format: 1\ninstruction: Do it.\n{text}")
    env = LinuxEnv(templates=str(folder / "own.yaml"), **settings)
    return env.local_tasks().train[0], env


async def follow_expert(desktop, task):
    while (action := await desktop.expert(task)) and not isinstance(action, a.Done | a.Fail):
        assert desktop.expert_reasoning()
        await desktop.step(action)
    return await desktop.score(task, action)


async def point(desktop, **target):
    return find(Target(**target), await desktop.widgets()).point()


def processes_of(desktop):
    bubblewrap = psutil.Process(desktop._sandbox._process.pid)
    return [bubblewrap, *bubblewrap.children(recursive=True)]


def held_open():
    """The descriptors that keep a sandbox's HOME or its screenshot in memory."""
    targets = []
    for descriptor in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            targets.append(str(descriptor.readlink()))
    return [target for target in targets if target == "/" or target.startswith(("/home/user", "/memfd:screenshot"))]


def alive(processes):
    found = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            found += [process] * (process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    return found


def named(desktop, name):
    found = []
    for process in processes_of(desktop):
        with suppress(psutil.NoSuchProcess):
            found += [process] * (process.name() == name)
    return found


def test_the_shipped_templates_cover_the_applications_and_every_action():
    experts = [ENV.variant_of(task).expert for task in TASKS.values()]
    kinds = {type(step.action(*[(0, 0)] * len(step.targets))) for steps in experts for step in steps}
    assert kinds == set(a.Action.__args__) - {a.Sequence}
    assert len(TASKS) >= 30 and {task.domain for task in TASKS.values()} == set(ENV.applications)
    assert all(steps and all(step.why for step in steps) for steps in experts)
    assert min(map(len, experts)) == 1 and 10 < max(map(len, experts)) <= ENV.max_steps


def test_windows_move_between_variants_and_stay_on_the_screen():
    boxes = {window_box((1280, 800), 0.2, str(seed)) for seed in range(50)}
    assert min(len({box[0] for box in boxes}), len({box[1] for box in boxes})) > 30
    assert all(0 <= left < right <= 1280 and 0 <= top < bottom <= 800 for left, top, right, bottom in boxes)
    assert window_box((1280, 800), 0, "any") == (0, 0, 1280, 800)


def test_every_key_has_a_symbol_of_its_own():
    assert len({keysym(name) for name in KEY_NAMES}) == len(KEY_NAMES)


def test_the_number_of_desktops_is_a_setting_and_is_stored():
    config = config_of("env=linux", "env.desktops=3", "env.width=1024")
    assert len(config.env.desktops()) == 3 and config.env.screen() == (1024, 800)
    assert as_values(config)["env"]["desktops"] == 3 and parse_config(as_values(config)) == config
    with pytest.raises(UserError, match=r"env\.desktops=0: it must be greater"):
        config_of("env=linux", "env.desktops=0")


def test_a_target_picks_among_widgets():
    dialog = Widget("Find", "dialog", (0, 0, 90, 90))
    caption, field = Widget("Name:", "label", (0, 0, 9, 9), parent=dialog), Widget("Name", "text", (9, 0, 20, 9), "x")
    button, item = Widget("Save", "button", (0, 9, 9, 20), parent=dialog), Widget("Save...", "menu item", (0, 0, 5, 5))
    widgets = [caption, field, button, item]
    assert find(Target("name"), widgets) is field and find(Target("Save"), widgets) is item
    assert find(Target("Save", inside=Target(role="dialog")), widgets) is button
    assert [find(Target("Save", nth=nth), widgets) for nth in (1, -1, -2, 3, -3)] == [button, item, button, None, None]
    assert find(Target(text="x"), widgets) is field and find(Target("Nam"), widgets) is None
    assert field.point((1, 0)) == (19, 0)


PLAYED = [  # the audit plays them all, which takes too long here
    *("files-show-hidden", "editor-tab-size", "calculator-square-root"),
    *("spreadsheet-bold-row", "writer-bold", "browser-bookmark"),
]


@pytest.mark.parametrize("name", PLAYED)
@run_async
async def test_the_expert_is_paid(name):
    async with episode(TASKS[name]) as (desktop, _):
        assert await follow_expert(desktop, TASKS[name]) == 1


@needs_sandbox
def test_the_audit_names_once_what_a_lost_expert_could_have_aimed_at(tmp_path):
    steps = "expert: [{click: Veiw, why: It has the modes.}]\nnear_misses: [expert: [click: Veiw]]"
    _, env = own_template(tmp_path, f"app: calculator\nshows: sin\n{steps}")
    with pytest.raises(UserError, match="not clean for own"):
        run(tmp_path / "run", "env=linux", f"env.templates={env.templates}", *AUDIT)
    (entry,) = read(tmp_path / "run/tasks.json")
    assert [trial.get("turns") for trial in entry["audit"]["trials"][:3]] == [None, 2, 2]  # it waits, then gives up
    (issue,) = (issue for issue in entry["issues"] if issue.startswith("audit: "))
    assert "does not pay: expert" in issue and "step 1 finds no {name: Veiw}. Did you mean" in issue
    assert "menu [File, Edit, View" in issue


@run_async
async def test_a_reset_forgets_files_settings_held_keys_and_processes():
    task, before = TASKS["editor-line-numbers"], held_open()
    async with episode(task) as (desktop, first):
        for action in a.Type("scribble"), a.Key(("ctrl", "s")):
            await desktop.step(action)
        for _ in range(2):
            seen = await desktop.step(await desktop.expert(task))
        await desktop.step(a.KeyDown(("shift",)))
        old = processes_of(desktop)
        assert len(held_open()) == len(before) + 2
        assert seen.digest != first.digest == (await desktop.reset(task)).digest
        assert len(old) > 5 and not alive(old)
        await desktop.step(a.Type("quiet "))
        assert find(Target("quiet"), await desktop.widgets()).name == "quiet"
        last = processes_of(desktop)
        assert await desktop.score(task, a.Done()) == 0
        assert not alive(last) and held_open() == before


@run_async
async def test_any_text_arrives_as_typed_even_under_caps_lock(tmp_path):
    printable = "".join(map(chr, range(32, 127)))
    text = f"{printable}\n\tÉé ß € Привет 🙂 {''.join(map(chr, range(0x4E00, 0x4E00 + 60)))}"
    task, env = own_template(tmp_path, "app: editor\nfiles: {a.txt: ''}\nopen: a.txt\ncheck: {a.txt: {contains: x}}")
    async with episode(task, env) as (desktop, _):
        await desktop.step_unseen(a.Key(("capslock",)))
        await desktop.step(a.Type(text))
        for keys in ["a"], ["capslock"], ["a"], ["shift", "a"], ["<"], ["num7"], ["decimal"], ["ctrl", "s"]:
            await desktop.step_unseen(a.Key(keys))
        await desktop.step(a.Wait(0))
        assert (desktop._sandbox.home / "a.txt").read_text() == f"{text}AaA<7."


RECORDER = """app: browser
files:
  page.html: |
    <body style="margin: 0; height: 100vh; user-select: none"><h1>log</h1>
    <script>
      const note = text => document.querySelector("h1").textContent += " " + text;
      onmousedown = e => note(`down$${e.button}x$${e.detail}` + (e.shiftKey ? "S" : ""));
      onmouseup = e => e.button || e.detail > 1 || note(`up@$${e.screenX}`);
      onwheel = e => note(e.deltaY > 0 ? "south" : e.deltaY ? "north" : e.deltaX > 0 ? "east" : "west");
      oncontextmenu = e => false;
    </script>
open: page.html
shows: [{role: heading}]
"""  # A template writes a dollar sign twice.


@run_async
async def test_every_mouse_action_reaches_a_page_and_a_dead_page_is_a_fault(tmp_path):
    task, env = own_template(tmp_path, RECORDER)
    script = [
        (a.Click(500, 500), "down0x1 up@500"),
        (a.Click(500, 500), "down0x1 up@500"),
        (a.DoubleClick(520, 500), "down0x1 up@520 down0x2"),
        (a.TripleClick(540, 500), "down0x1 up@540 down0x2 down0x3"),
        (a.RightClick(560, 500), "down2x1"),
        (a.MiddleClick(580, 500), "down1x1"),
        (a.Drag(600, 500, 700, 550), "down0x1 up@700"),
        (a.KeyDown(("shift",)), ""),
        (a.MouseDown(620, 500), "down0x1S"),
        (a.KeyUp(("shift",)), ""),
        (a.Move(640, 520), ""),
        (a.MouseUp(660, 500), "up@660"),
        *((a.Scroll(500, 500, way, 1), said) for way, said in {"down": "south", "up": "north"}.items()),
        *((a.Scroll(500, 500, way, 1), said) for way, said in {"right": "east", "left": "west"}.items()),
    ]
    async with episode(task, env) as (desktop, _):
        for action, _ in script:
            await desktop.step(action)
        heard = find(Target(role="heading"), await desktop.widgets()).name
        assert heard.split() == " ".join(["log", *(said for _, said in script)]).split()
        for process in named(desktop, "chromium"):
            with suppress(psutil.NoSuchProcess):
                if "--type=renderer" in " ".join(process.cmdline()):
                    process.kill()
        with pytest.raises(Fault, match="a page of Chromium crashed"):
            await desktop.score(task, a.Done())


@run_async
async def test_widgets_are_those_that_can_be_seen():
    async with episode(TASKS["files-rename"]) as (desktop, _):
        file = f"{ENV.variant_of(TASKS['files-rename']).params['old']}.txt"
        names = {widget.name for widget in await desktop.widgets()}
        assert {file, "File", "Downloads"} <= names and "Create Folder..." not in names
        await desktop.step(a.Click(*await point(desktop, name="File")))
        names = {widget.name for widget in await desktop.widgets()}
        assert "Create Folder..." in names and "Downloads" not in names  # which is under the menu


@run_async
async def test_a_sheet_lists_its_cells_where_a_click_finds_them():
    task = TASKS["spreadsheet-set-cell"]
    async with episode(task) as (desktop, _):
        cells = {widget.name: widget for widget in await desktop.widgets() if widget.role == "table cell"}
        assert 50 < len(cells) < 1000 and cells["B1"].text == "Hours"
        for action in a.Click(*cells["D9"].point()), a.Type("here\n"):
            await desktop.step(action)
        assert find(Target(text="here"), await desktop.widgets()).name == "D9"


@pytest.mark.parametrize("name", ["mousepad", "Xvfb", "python3"])
@run_async
async def test_a_crash_is_a_fault(name):
    task = TASKS["editor-line-numbers"]
    async with episode(task) as (desktop, _):
        named(desktop, name)[-1].send_signal(signal.SIGKILL)
        with pytest.raises(Fault) as fault:
            await desktop.score(task, a.Done())
        assert fault.value.cause == ("sandbox" if name == "python3" else "crash")


@run_async
async def test_the_crash_of_a_second_application_is_a_fault():
    task = TASKS["files-edit-note"]
    async with episode(task) as (desktop, _):
        await desktop.step(await desktop.expert(task))
        wait_for(lambda: named(desktop, "mousepad"))
        named(desktop, "mousepad")[0].send_signal(signal.SIGSEGV)
        with pytest.raises(Fault, match="editor exited with status 139"):
            await desktop.step(a.Wait(0))


@run_async
async def test_a_frozen_desktop_is_a_fault_and_the_next_reset_works():
    task = TASKS["calculator-enter"]
    async with episode(task) as (desktop, first):
        desktop._sandbox._timeout = 1
        named(desktop, "Xvfb")[0].suspend()
        with pytest.raises(Fault, match=r"env\.request_timeout"):
            await desktop.step(a.Click(1, 1))
        assert (await desktop.reset(task)).digest == first.digest


@run_async
async def test_closing_the_application_ends_the_episode_with_a_true_score():
    task = TASKS["files-move"]
    async with episode(task) as (desktop, _):
        await desktop.step(a.Key(("alt", "f4")))
        await desktop.step(a.Wait(0))
        assert desktop.finished and await desktop.score(task, None) == 0


REPORT = """
import json, os, pathlib, socket, subprocess, sys
def fills(folder):
    try:
        with open(folder + "/filler", "wb", buffering=0) as file:
            for _ in range(40):
                file.write(bytes(2**20))
    except OSError:
        pass
    if not os.path.exists(folder + "/filler"):
        return None
    size = os.stat(folder + "/filler").st_size >> 20
    os.remove(folder + "/filler")
    return size
folders = "/home/user", "/tmp", "/dev/shm", "/", "/dev", "/usr", "/opt/inside"
report = {
    "megabytes": {folder: fills(folder) for folder in folders},
    "interfaces": [name for _, name in socket.if_nameindex()],
    "sees": [path for path in sys.argv[1:] if os.path.exists(path)],
    "variables": list(os.environ),
}
pathlib.Path("report.json").write_text(json.dumps(report))
os.symlink(sys.argv[1], "linked.txt")
subprocess.run("galculator")
"""


@run_async
async def test_the_sandbox_has_no_network_none_of_our_files_and_bounded_room(tmp_path, monkeypatch):
    monkeypatch.setenv("OUR_VARIABLE", "1")
    (ours := tmp_path / "ours.txt").write_text("right")
    task, env = own_template(tmp_path, "app: files\ncheck: {linked.txt: {text: right}}")
    sandbox = Sandbox((640, 480), Limits(32, 768, 1024), 180)
    try:
        await sandbox.start()
        command = ["python3", "-c", REPORT, str(ours), __file__, "/usr/bin"]
        await sandbox.call("start", commands=[command], services=[], limit=15)
        await sandbox.stop()
        report = json.loads((sandbox.home / "report.json").read_text())
        assert (sandbox.home / "linked.txt").read_text() == "right"
        assert env.variant_of(task).score(sandbox.home, a.Done()) == 0
    finally:
        await sandbox.close()
    sizes = {folder: size for folder, size in report["megabytes"].items() if size is not None}
    assert sizes.keys() == {"/home/user", "/tmp", "/dev/shm"} and all(30 <= size <= 32 for size in sizes.values())
    assert report["interfaces"] == ["lo"] and report["sees"] == ["/usr/bin"]
    assert "OUR_VARIABLE" not in report["variables"]


@run_async
@pytest.mark.parametrize("ending", ["sandbox", "pool"])
async def test_a_cancellation_during_the_closing_leaves_no_process(ending):
    before, is_closing = set(psutil.Process().children()), asyncio.Event()

    async def stop_a_sandbox():
        async with episode(TASKS["calculator-add"]) as (desktop, _):
            is_closing.set()
            await desktop._sandbox.stop()

    async def leave_a_pool():
        async with Pool(LinuxEnv(desktops_=2)) as pool:
            for desktop in pool.desktops:
                await desktop.reset(TASKS["calculator-add"])
            is_closing.set()

    work = asyncio.create_task(stop_a_sandbox() if ending == "sandbox" else leave_a_pool())
    await is_closing.wait()
    work.cancel()
    with pytest.raises(asyncio.CancelledError):
        await work
    assert set(psutil.Process().children()) <= before


def test_missing_programs_are_named_in_one_command(tmp_path, monkeypatch):
    for name, pattern in host.DESKTOP_PACKAGES.items():
        if name != "openbox":
            (path := tmp_path / pattern.replace("*", "any")).parent.mkdir(parents=True, exist_ok=True)
            path.touch()
    monkeypatch.setattr(host, "_USR", tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(UserError, match=r"sudo apt install --no-install-recommends bubblewrap openbox mousepad$"):
        asyncio.run(LinuxEnv(task_ids=["editor"]).desktops()[0].probe())
    with pytest.raises(UserError, match=r"openbox mousepad thunar$"):  # a double click on a text file needs the editor
        asyncio.run(LinuxEnv(task_ids=["files-edit-note"]).desktops()[0].probe())


@needs_sandbox
def test_the_file_manager_is_offered_only_the_applications_that_are_installed(tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/mousepad").touch()
    monkeypatch.setattr(host, "_USR", tmp_path)
    files = home_files((0, 0, 640, 480), offered_apps(ENV.applications, ["files"]))
    assert {Path(path).stem for path in files if path.endswith(".desktop")} == {"files", "editor"}


@pytest.mark.parametrize(
    ("said", "switch", "remedy"),
    [
        ("setting up uid map: Permission denied", "1", "sysctl -w kernel.apparmor_restrict_unprivileged_userns=0"),
        ("No permissions to create new namespace", "0", "docker run --security-opt"),
        ("Unknown option --size", "0", "bubblewrap 0.8 or later"),
    ],
)
def test_a_host_that_refuses_the_sandbox_is_told_the_remedy(tmp_path, monkeypatch, said, switch, remedy):
    (tmp_path / "bwrap").write_text(f"#!/bin/sh\necho 'bwrap: {said}' >&2\nexit 1\n")
    (tmp_path / "bwrap").chmod(0o755)
    (tmp_path / "kernel").mkdir()
    (tmp_path / "kernel/apparmor_restrict_unprivileged_userns").write_text(f"{switch}\n")
    monkeypatch.setattr(host, "_SYSCTL", tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(UserError, match=f"never runs without its sandbox.*{said}.*{remedy}"):
        host.require_sandbox()


@needs_sandbox
def test_an_evaluation_plays_side_by_side(tmp_path):
    chosen = "env.task_ids=[files-open-folder,files-rename-missing,editor-replace-word]"
    done = cli(tmp_path, "mode=eval", "env=linux", "policy=expert", chosen, "trainer.eval_episodes=3", "env.desktops=3")
    assert done.returncode == 0, done.stderr
    records = list(read_records(tmp_path / "episodes"))
    assert [record["reward"] for record in records] == [1] * 3 and read(tmp_path / "summary.json")
    assert len({record["desktop"] for record in records}) == 3
    assert all(turn["reasoning"] for record in records for turn in record["turns"])


@needs_sandbox
def test_the_manuals_first_task_is_proven_and_trained_on(tmp_path):
    write_first_task(tmp_path)
    own = "env=linux", f"env.templates={tmp_path / 'my_tasks'}"
    run(tmp_path / "audit", *own, *AUDIT)
    (entry,) = read(tmp_path / "audit/tasks.json")
    own_trials = [trial for trial in entry["audit"]["trials"] if not trial["invented"]]
    assert entry["audit"]["verdict"] == "clean" and [trial["score"] for trial in own_trials] == [0, 1, 0, 0]
    assert own_trials[-1]["note"].startswith("Documents/")  # the author is told why it earned 0
    short = "trainer.steps=1", "trainer.tasks_per_step=1", "algo.group_size=2", "trainer.eval_episodes=0"
    run(tmp_path / "trained", *own, *short, "env.max_steps=1")
    (row,) = numbers(tmp_path / "trained")
    assert (row["train/episodes"], row["train/faults"]) == (2, 0)


@needs_sandbox
def test_nothing_outlives_a_killed_run(tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    with started(tmp_path / "run", "mode=eval", "env=linux", "policy=expert", "env.task_ids=[editor]") as process:
        parent = psutil.Process(process.pid)

        def editors():
            with suppress(psutil.NoSuchProcess):
                return [child for child in parent.children(recursive=True) if child.name() == "mousepad"]

        wait_for(editors, process)
        processes = parent.children(recursive=True)
        process.kill()
    wait_for(lambda: not alive(processes), seconds=60)
    assert not list(Path(scratch).iterdir())
