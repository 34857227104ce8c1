"""The Windows templates as WAA tasks: through our scorer and WAA's own client, with their commands really run."""

import os
import subprocess
import sys
from pathlib import Path

import flask
import pytest
from scorer_harness import ScorerProcess, StandInGuest, command_result, needs_waa, stock_client, stock_python

from waa_rl.envs.state.files import with_folders
from waa_rl.envs.waa import WaaEnv
from waa_rl.envs.waa.from_template import as_waa_task
from waa_rl.errors import UserError

ENV = WaaEnv(templates="shipped")
TASKS = {task.id: task for task in ENV.local_tasks().train}
GUEST_PYTHON = os.environ.get("WAA_GUEST_PYTHON", sys.executable)
OWN = "app: editor\ninstruction: Write ok in $home.\nfiles: {a.txt: ''}\nopen: a.txt\ncheck: {a.txt: {text: ok}}\n"


@pytest.fixture(scope="module")
def servers():
    with StandInGuest() as guest, ScorerProcess(guest, stock_client(), stock_python()) as scorer:
        yield guest, scorer


@pytest.fixture
def guest(servers, tmp_path):
    """Its profile is `tmp_path`."""
    guest = servers[0]

    def execute():
        command = flask.request.json["command"]
        if "platform.system()" in str(command):
            return None
        assert len(subprocess.list2cmdline(command)) < 32_767 and str(command).isascii()
        done = subprocess.run([GUEST_PYTHON, *command[1:]], env={"HOME": tmp_path}, capture_output=True, text=True)
        return command_result(done.stdout, done.stderr, done.returncode)

    guest.clear()
    guest.overrides = {"/execute": execute, "/setup/execute": execute}
    return guest


def set_up(scorer, env, task):
    spec = {**as_waa_task(env.library, task).task.spec, "id": task.id}
    spec["config"].pop()  # It opens a window, which the tests under Wine cover.
    reply = scorer.setup(spec)
    assert reply.status_code == 200, reply.text
    return spec


def own(folder, text=OWN):
    (folder / "own.yaml").write_text(text)
    env = WaaEnv(templates=str(folder / "own.yaml"))
    return env, env.local_tasks().train[0]


@needs_waa
@pytest.mark.parametrize("name", TASKS)
def test_only_the_solution_of_a_shipped_template_pays(servers, guest, name):
    scorer, trials, task = servers[1], ENV.library.trials(name), ENV.variant(TASKS[name], 77, held_out=True)
    scores = [scorer.evaluate(set_up(scorer, ENV, trial.of(task))).json()["score"] for trial in trials]
    assert len(trials) >= 3 and scores == [0, 1] + [0] * (len(trials) - 2)


@pytest.mark.parametrize("name", TASKS)
def test_other_variants_agree_with_their_solutions_and_near_misses(name):
    for number in range(12):
        task = ENV.variant(TASKS[name], number, held_out=number % 2 == 1)
        for trial in ENV.library.trials(name):
            variant = ENV.library.variant_of(trial.of(task))
            assert (variant.failure(with_folders(variant.files)) is None) == trial.should_pay, trial


@needs_waa
def test_earlier_work_cannot_pay_and_is_cleared_away(servers, guest, tmp_path):
    scorer, (env, task) = servers[1], own(tmp_path)
    (mine := tmp_path / "Tasks/task-list").mkdir(parents=True)
    first = set_up(scorer, env, task)
    (done,) = tmp_path.glob("Tasks/*/a.txt")
    done.write_text("ok")
    assert first["instruction"] == rf"Write ok in %USERPROFILE%\Tasks\{done.parent.name}."
    assert scorer.evaluate(first).json()["score"] == 1
    second = set_up(scorer, env, task)
    assert mine.exists() and not done.parent.exists()
    done.parent.mkdir()  # as if a program had kept it from being deleted
    done.write_text("ok")
    assert scorer.evaluate(second).json()["score"] == 0


@needs_waa
def test_a_check_or_set_up_that_does_not_run_is_a_fault(servers, guest, tmp_path):
    scorer, (env, task) = servers[1], own(tmp_path)
    spec, no_python = set_up(scorer, env, task), command_result(error="Python was not found", returncode=9009)
    guest.overrides |= {"/execute": no_python, "/setup/execute": no_python}
    for reply in (scorer.evaluate(spec), scorer.setup(spec)):
        assert reply.status_code > 400 and "Python was not found" in reply.json()["error"]


@needs_waa
def test_names_and_large_files_reach_the_guest_unchanged(servers, guest, tmp_path):
    name, data = "it's é & 日本 %TEMP% ^;", os.urandom(50_000)
    (tmp_path / "big.bin").write_bytes(data)
    env, task = own(tmp_path, OWN.replace("files: {", f'files: {{"{name}": {{copy: big.bin}}, '))
    spec = set_up(servers[1], env, task)
    (folder,) = (tmp_path / "Tasks").iterdir()
    (folder / "a.txt").write_text("ok")
    assert (folder / name).read_bytes() == data and servers[1].evaluate(spec).json()["score"] == 1


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("a.txt", "nul.txt", "line 3: Windows allows no file"),
        ("a.txt", "a*.txt", "line 3: Windows allows no file"),
        ("{a.txt: ''}", "{a.txt: '', A.TXT: ''}", "line 3: .* clashes"),
        (OWN, OWN.replace("editor", "writer").replace("open: a.txt\n", ""), "`open` is missing"),
        ("text: ok", f"text: {os.urandom(30_000).hex()}x", "line 5: this check is too long"),
        ("check:", "shows: OK\ncheck:", "line 5: only env=linux"),
    ],
    ids=range(6),
)
def test_what_windows_cannot_take_is_refused(tmp_path, old, new, message):
    with pytest.raises(UserError, match=message):
        own(tmp_path, OWN.replace(old, new))


@needs_waa
def test_templates_train_while_stock_tasks_judge():
    both = {"templates": "shipped", "task_dir": str(Path(os.environ["WAA_ROOT"]))}
    env = WaaEnv(**both, eval_task_ids=["notepad"])
    tasks = env.local_tasks()
    assert [task.id for task in tasks.train] == list(TASKS) and {task.domain for task in tasks.held_out} == {"notepad"}
    assert env.variant(tasks.held_out[0], 5, held_out=True) is tasks.held_out[0]
    assert len(TASKS) >= 12 and {task.domain for task in tasks.train} == {"files", "editor", "spreadsheet", "writer"}
