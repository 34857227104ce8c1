"""A task that the model was trained on is never reported as held out."""

import json
import shutil

import pytest
from fake_vm import QUICK, FakeVm, one_group, task_named
from support import numbers, read, run

from waa_rl.errors import UserError


def settings(vm, home):
    sizes = "env.max_steps=1", *one_group(2), "trainer.eval_episodes=2", "trainer.steps=1"
    tasks = f"env.task_dir={home / 'tasks'}", "env.task_ids=[train]", "env.eval_task_ids=[test]"
    return *QUICK, vm.override, *sizes, *tasks


def write_tasks(vm, home):
    for folder, name in (("train", "press-1"), ("test", "press-2"), ("test", "press-3")):
        (home / "tasks" / folder).mkdir(parents=True, exist_ok=True)
        (home / "tasks" / folder / f"{name}.json").write_text(json.dumps(task_named(vm, name).spec))


def move(home, *pairs):
    contents = [(home / f"tasks/{source}.json").read_text() for source, _ in pairs]
    for source, _ in pairs:
        (home / f"tasks/{source}.json").unlink()
    for (_, target), content in zip(pairs, contents, strict=True):
        (home / f"tasks/{target}.json").write_text(content)


SWAP = ("train/press-1", "test/press-1"), ("test/press-2", "train/press-2")


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    home = tmp_path_factory.mktemp("split")
    with FakeVm() as vm:
        write_tasks(vm, home)
        run(home / "run", *settings(vm, home))
        yield vm, home


@pytest.fixture
def again(made, tmp_path):
    shutil.copytree(made[1], tmp_path, dirs_exist_ok=True)
    return lambda name, *more: run(tmp_path / name, *settings(made[0], tmp_path), *more)


@pytest.mark.parametrize(
    ("moves", "words"),
    [
        (SWAP, "Trained on, and now held out: press-1\n  No longer held out: press-2"),
        ([("train/press-1", "test/new"), ("test/press-2", "train/old")], "Trained on, and now held out: new"),
        ([("train/press-1", "test/press-2"), ("test/press-2", "train/press-1")], "now held out: press-2"),
        ([("test/press-2", "train/press-2")], "No longer held out: press-2"),
        ([("test/press-2", "test/new")], "Newly held out: new"),
    ],
)
@pytest.mark.parametrize("dry_run", [False, True])
def test_a_resume_with_other_held_out_tasks_is_refused_and_loses_nothing(again, tmp_path, moves, words, dry_run):
    move(tmp_path, *moves)
    before = {path: path.read_bytes() for path in (tmp_path / "run").glob("*.*") if path.suffix != ".html"}
    with pytest.raises(UserError, match=f"(?s){words}.*policy.lora_checkpoint"):
        again("run", "trainer.steps=2", f"dry_run={dry_run}")
    assert {path: path.read_bytes() for path in before} == before


def test_training_tasks_may_be_added_and_an_edit_is_named(again, made, tmp_path, caplog):
    (tmp_path / "tasks/train/press-4.json").write_text(json.dumps(task_named(made[0], "press-4").spec))
    path = tmp_path / "tasks/test/press-2.json"
    path.write_text(json.dumps(read(path) | {"instruction": "Reworded"}))
    again("run", "trainer.steps=2")
    assert len(numbers(tmp_path / "run")) == 2 and read(tmp_path / "run/eval.json")["held_out"]
    assert "edited since the first evaluation: press-2" in caplog.text


def test_what_an_adapter_was_trained_on_follows_it_through_later_runs(again, tmp_path, caplog, capsys):
    again("clean", "mode=eval", f"policy.lora_checkpoint={tmp_path / 'run'}")
    assert read(tmp_path / "clean/eval.json")["held_out"] and "Held-out success" in capsys.readouterr().out
    move(tmp_path, *SWAP)
    again("child", f"policy.lora_checkpoint={tmp_path / 'run'}")
    move(tmp_path, ("test/press-1", "test/renamed"))
    again("eval", "mode=eval", f"policy.lora_checkpoint={tmp_path / 'child'}")
    for name, seen in (("child", "press-1"), ("eval", "renamed")):
        scores = read(tmp_path / name / "eval.json")
        assert (scores["held_out"], scores["trained_on"]) == (False, [seen])
        assert f"training tasks of this model: {seen}" in caplog.text
    assert "Held-out success" not in capsys.readouterr().out
    assert "was trained on press-1" in (tmp_path / "child/report.html").read_text()


def test_a_copy_of_a_training_task_is_not_held_out(again, tmp_path, caplog):
    shutil.copy(tmp_path / "tasks/train/press-1.json", tmp_path / "tasks/test/copy.json")
    again("new", "dry_run=true")
    assert "training tasks of this model: copy" in caplog.text


def test_new_layouts_of_a_trained_task_are_held_out(tmp_path):
    run(tmp_path / "run", "trainer.steps=1", "trainer.eval_episodes=0", "env.task_ids=[open_app]")
    others = "env.task_ids=[press]", "env.eval_task_ids=[open_app]", "trainer.eval_episodes=2"
    run(tmp_path / "eval", "mode=eval", f"policy.lora_checkpoint={tmp_path / 'run'}", *others)
    assert read(tmp_path / "eval/eval.json")["held_out"]
