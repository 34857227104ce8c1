"""A damaged run directory, and a disk with no room."""

import os
import resource
import shutil

import pytest
from support import cli, numbers, read, run

from waa_rl.errors import UserError

RUN = "trainer.tasks_per_step=1", "algo.group_size=2", "trainer.eval_episodes=3", "trainer.eval_every=1"
FILES = (
    *("config.yaml", "summary.json", "metrics.jsonl", "eval.json", "plan.txt", "prompt.txt"),
    *("episodes/000000_eval.jsonl", "episodes/000001_train.jsonl", "checkpoints/best/waa_rl.json"),
    *("evaluations/000000_eval.json", "evaluations/000002_eval.jsonl", "evaluations/000002_select.json"),
    *("base_model/model.safetensors", "base_model/config.json", "base_model/tokenizer.json"),
    "base_model/chat_template.jinja",
)


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    run(folder := tmp_path_factory.mktemp("whole"), *RUN, "trainer.steps=2")
    return folder


@pytest.mark.parametrize("damage", ["cut", "empty", "missing"])
@pytest.mark.parametrize("name", FILES)
def test_a_run_recovers_or_names_the_damage_and_keeps_what_is_whole(whole, tmp_path, name, damage):
    path = (folder := shutil.copytree(whole, tmp_path / "run")) / name
    path.unlink() if damage == "missing" else os.truncate(path, path.stat().st_size // 2 * (damage == "cut"))
    steps = 3 if name.startswith("base_model/") else 2  # a further step has to use the model
    kept = {file: file.read_bytes() for file in folder.glob("checkpoints/step_*/*")}
    try:
        run(folder, *RUN, f"trainer.steps={steps}", "report.groups=0")
    except UserError as error:
        assert str(path.parent if path.parent.name == "base_model" else path) in str(error)
    else:
        assert read(folder / "summary.json")["status"] == "finished"
        assert numbers(folder)[1 - steps] == numbers(whole)[-1]  # the row of step 2
    assert {file: file.read_bytes() for file in kept} == kept


def test_a_torn_row_costs_no_later_one(whole, tmp_path):
    path = shutil.copytree(whole, tmp_path / "run") / "metrics.jsonl"
    path.write_text('{"st\n' + path.read_text())
    run(path.parent, *RUN, "trainer.steps=2")
    assert numbers(path.parent) == numbers(whole)


def test_a_full_disk_gives_one_message_and_the_run_then_resumes(whole, tmp_path):
    folder = shutil.copytree(whole, tmp_path / "run")
    done = cli(folder, "trainer.steps=3", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (10**5, 10**5)))
    assert done.returncode == 1 and done.stderr.count("\n") == 1 and "Make room" in done.stderr
    assert not (folder / "checkpoints/.partial").exists()
    run(folder, *RUN, "trainer.steps=3")
    assert numbers(folder)[:2] == numbers(whole) and len(numbers(folder)) == 3


def test_a_run_directory_that_is_a_file_is_refused(tmp_path):
    (tmp_path / "file").touch()
    done = cli(tmp_path / "file", "dry_run=true")
    assert done.returncode == 1 and done.stderr.count("\n") == 1 and "another hydra.run.dir" in done.stderr
