import asyncio
import json
import shutil
from collections import Counter

import pytest
from fake_vm import OPENADAPT, QUICK, FakeVm, one_group
from support import DATA, cli, needs_data, read, run

from waa_rl.envs.waa import WaaEnv
from waa_rl.envs.waa.env import STARTER_TASKS
from waa_rl.envs.waa.findings import findings
from waa_rl.envs.waa.task_files import load_tasks
from waa_rl.errors import UserError

STOCK = DATA / "waa-tasks"
TEXT = "Type “안녕” — in ${HOME} <image> [bold]"


def write(path, func="exact_match", encoding="utf-8", **more):
    path.parent.mkdir(parents=True, exist_ok=True)
    task = {"id": "not the stem", "instruction": TEXT, "config": [], "evaluator": {"func": func}} | more
    path.write_bytes(json.dumps(task, indent=2, ensure_ascii=False).replace("\n", "\r\n").encode(encoding))


@pytest.fixture
def folder(tmp_path):
    for name in ("notes/write-1", "notes/write-2", "clock/timer"):
        write(tmp_path / "my tasks" / f"{name}.json")
    write(tmp_path / "my tasks/clock/INF-fly.json", "infeasible")
    write(tmp_path / "my tasks/sheets/sum.json", "compare_table")
    return tmp_path / "my tasks"


def chosen(folder, train=(), held_out=(), **settings):
    tasks = WaaEnv(task_dir=str(folder), task_ids=list(train), eval_task_ids=list(held_out), **settings).local_tasks()
    return [task.id for task in tasks.train], [task.id for task in tasks.held_out]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-16-le"])
def test_files_as_windows_editors_save_them(tmp_path, encoding):
    write(tmp_path / "a folder/a task.JSON", encoding=encoding)
    assert [(task.id, task.instruction) for task in load_tasks(str(tmp_path))] == [("a task", TEXT)]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b'{\r\n"instruction": "a",\r\n"evaluator": }', r"bad\.json, line 3"),
        (b'{\n"instruction": "C:\\Users"}', r"line 2.*backslash"),
        (b'{\n\n"instruction": "caf\xe9"}', r"line 3.*UTF-8"),
        (b'{"instruction": "a", "instruction": "b"}', "twice"),
        (b'{"instruction": "a"}', r"bad\.json.*evaluator"),
        (b'{"instruction": "a", "evaluator": {"func": "f"}, "config": [{"type": "sleep"}]}', "step 1"),
        (b"", "line 1"),
    ],
)
def test_a_broken_file_is_named_with_its_line(folder, content, words):
    (folder / "bad.json").write_bytes(content)
    with pytest.raises(UserError, match=words):
        load_tasks(str(folder))


def test_two_files_with_one_stem_are_refused(folder):
    write(folder / "other/timer.json")
    with pytest.raises(UserError, match="both be the task timer"):
        load_tasks(str(folder))


def test_selection_by_id_domain_and_pattern(folder):
    assert chosen(folder) == (["timer", "write-1", "write-2", "sum"], [])
    assert chosen(folder, ["write-2", "TIMER"]) == (["write-2", "timer"], [])
    assert chosen(folder, ["notes", "*-1"]) == (["write-1", "write-2"], [])
    assert chosen(folder, ["clock/*"], ["sum"]) == (["timer"], ["sum"])
    with pytest.raises(UserError, match=r"'wirte-1'.*Did you mean write-1\?"):
        chosen(folder, ["wirte-1"])


def test_held_out_tasks_are_never_trained_on(folder):
    assert chosen(folder, [], ["notes"]) == (["timer", "sum"], ["write-1", "write-2"])
    assert chosen(folder, ["write-1"], ["notes"]) == (["write-1"], ["write-2"])
    with pytest.raises(UserError, match="in both"):
        chosen(folder, ["timer"], ["timer"])


def test_infeasible_tasks_stay_out_unless_asked_for(folder):
    assert chosen(folder, ["clock"])[0] == ["timer"]
    assert chosen(folder, ["clock"], include_infeasible=True)[0] == ["INF-fly", "timer"]
    assert chosen(folder, ["INF-fly"])[0] == ["INF-fly"]


def test_each_chosen_task_that_openadapt_cannot_reward_is_warned_of(folder):
    with FakeVm() as vm:
        vm.scorer["/probe"] = OPENADAPT
        everything = asyncio.run(vm.env(task_dir=str(folder)).tasks())
        named = asyncio.run(vm.env(task_dir=str(folder), task_ids=["sum", "timer", "INF-fly"]).tasks())
        vm.scorer["/probe"] = 200, {"service": "waa_rl_scorer"}
        assert asyncio.run(vm.env(task_dir=str(folder), task_ids=["sum"]).tasks()).warnings == []
    assert "sum" not in [task.id for task in everything.train] and "sum" in everything.warnings[-1]
    assert len(named.train) == 3
    assert [warning.split(":")[0] for warning in named.warnings] == [
        "OpenAdapt's server cannot reward sum",
        "OpenAdapt's server cannot reward INF-fly",
    ]


def test_an_id_that_the_scorer_lacks_gets_a_suggestion():
    with FakeVm() as vm, pytest.raises(UserError, match=r"no task 'pres-0'\. Did you mean press-0\?"):
        asyncio.run(vm.env(task_ids=["press-0", "pres-0"]).tasks())


def test_every_chosen_task_is_trained_and_held_out_ones_are_reported_apart(tmp_path, capsys):
    with FakeVm() as vm:
        ids = "env.task_ids=[press-1,press-2,open_app-3]", "env.eval_task_ids=[press-4]"
        sizes = "trainer.steps=3", *one_group(2), "trainer.eval_episodes=2"
        run(tmp_path, *QUICK, vm.override, *ids, *sizes, "curriculum.focus=false")
    trained = read(tmp_path / "summary.json")["trained_tasks"]
    assert {task: counts["episodes"] for task, counts in trained.items()} == {
        "press-1": 2,
        "press-2": 2,
        "open_app-3": 2,
    }
    assert list(read(tmp_path / "eval.json")["tasks"]) == ["press-4"]
    assert "3: press-1, press-2, open_app-3" in capsys.readouterr().out


def test_the_listing_works_offline_and_keeps_text_as_text(folder, tmp_path):
    done = cli(
        tmp_path / "run", "mode=tasks", "env=waa", f"env.task_dir='{folder}'", "env.server_url=http://localhost:9"
    )
    listed = {entry["id"]: entry for entry in read(tmp_path / "run/tasks.json")}
    assert done.returncode == 0 and TEXT in done.stdout
    assert len(listed) == 5 and (listed["sum"]["domain"], listed["sum"]["instruction"]) == ("sheets", TEXT)
    assert "FAIL alone" in listed["INF-fly"]["issues"][0]


def test_the_audit_flags_tasks_that_pay_for_nothing_or_cannot_be_scored(folder, tmp_path):
    replies = {"timer": (200, {"score": 1}), "sum": (500, {"error": "no such metric"})}
    with FakeVm() as vm:
        vm.scorer["/evaluate"] = lambda real: replies.get(vm.requests[-1].body["id"]) or real()
        with pytest.raises(UserError, match="not clean for sum, timer"):
            run(tmp_path / "run", "mode=tasks", "tasks.audit=true", *QUICK, vm.override, f"env.task_dir='{folder}'")
    audits = {entry["id"]: entry["audit"] for entry in read(tmp_path / "run/tasks.json")}
    assert Counter(audit["verdict"] for audit in audits.values()) == {
        "clean": 3,
        "pays for nothing": 1,
        "cannot be scored": 1,
    }
    assert audits["timer"]["score"] == 1 and "no such metric" in audits["sum"]["fault"]
    assert not any("click" in str(request.body) for request in vm.requests)


@needs_data
def test_the_stock_tasks_load_from_a_checkout_its_folders_or_an_index(tmp_path):
    inside = shutil.copytree(STOCK, tmp_path / "src/win-arena-container/client/evaluation_examples_windows")
    shutil.copytree(inside / "examples", inside / "examples_noctxt")
    (tmp_path / "config.json").write_text("{}")
    sources = tmp_path, inside.parent, inside, inside / "examples", inside / "test_all.json"
    found = [sorted(task.id for task in load_tasks(str(source))) for source in sources]
    assert len(set(found[0])) == 154 and all(ids == found[0] for ids in found)
    (inside / "mine.json").write_text('{"notepad": ["nope"]}')
    with pytest.raises(UserError, match="lists notepad/nope"):
        load_tasks(str(inside / "mine.json"))


@needs_data
def test_what_is_known_against_the_stock_tasks():
    tasks = load_tasks(str(STOCK))
    known = {task.id: findings(task) for task in tasks}
    assert sum(task.infeasible for task in tasks) == 13
    assert sum(not entry["openadapt_can_reward"] for entry in known.values()) == 73
    assert sum("treats it differently" in " ".join(entry["issues"]) for entry in known.values()) == 24
    assert sum(entry["needs_internet"] for entry in known.values()) == 69
    for task_id in STARTER_TASKS["train"] + STARTER_TASKS["held_out"]:
        assert known[task_id]["openadapt_can_reward"] and not known[task_id]["needs_internet"]
