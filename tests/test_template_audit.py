"""Templates in a run: the audit, the split, leak checks and a remote launch's files."""

import io
import json
import shutil
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import pytest
from PIL import Image
from support import config_of, read
from test_templates import HEAD, RENAME, Folders

from waa_rl import modes
from waa_rl.actions import Click, Type
from waa_rl.envs import Desktop
from waa_rl.envs.pool.leaks import LeakWatch
from waa_rl.envs.pool.ledger import Ledger
from waa_rl.envs.waa import WaaEnv
from waa_rl.episode import Episode, Observation
from waa_rl.errors import UserError
from waa_rl.launch import bundle
from waa_rl.tracking.split import Split


class Renamer(Desktop):
    """A file manager in which a click selects a file of Documents, and typing renames it."""

    def __init__(self, env):
        self.env, self.folder = env, tempfile.TemporaryDirectory()
        self.home = Path(self.folder.name, "home")

    async def reset(self, task):
        shutil.rmtree(self.home, ignore_errors=True)
        self.variant = self.env.variant_of(task)
        self.variant.write(self.home)
        self.steps, self.files = iter(self.variant.expert), sorted(self.home.glob("Documents/*"))
        return Observation(Image.new("RGB", (8, 8), "red"))

    async def expert(self, task):
        step, names = next(self.steps), [path.name for path in self.files]
        if all(target.name in names for target in step.targets):
            return step.action(*((0, names.index(target.name)) for target in step.targets))

    async def step(self, action):
        if isinstance(action, Click):
            self.selected = self.files[action.y]
        elif isinstance(action, Type):
            self.selected.rename(self.selected.with_stem(action.text.strip()))
        return Observation(Image.new("RGB", (8, 8), "blue"))

    async def score(self, task, final_action):
        self.score_note = self.variant.failure(self.home) or ""
        return self.variant.score(self.home, final_action)

    async def close(self):
        self.folder.cleanup()


@dataclass(frozen=True, kw_only=True)
class Renaming(Folders):
    def desktops(self):
        return [Renamer(self)]


def folder_of(parent, **templates):
    (folder := parent / "mine").mkdir(exist_ok=True)
    for name, text in templates.items():
        (folder / f"{name}.yaml").write_text(text)
    return str(folder)


def test_the_audit_proves_a_template_or_says_what_is_wrong(tmp_path):
    bare = RENAME[: RENAME.index("expert:")]
    solution = "solution: {remove: Documents/$old.txt, files: {Documents/$new.txt: Café minutes}}\n"
    templates = folder_of(
        tmp_path,
        right=RENAME.replace("Rename", "<script>").replace("Give", "<script>"),
        misspelt=RENAME.replace('"$new\\n"', '"${new}s\\n"'),
        lenient=RENAME.replace("skip: 3", "skip: 2"),
        lost=RENAME.replace("{old: $other}", "{old: $new}"),
        bare=bare,
        solved=bare + solution + "near_misses: {with: {old: $other}}",
        unsolved=bare + solution.replace("Café", "Tea"),
    )
    config = replace(config_of("mode=tasks", "tasks.audit=true"), env=Renaming(templates=templates))
    modes.run(config, run := tmp_path / "run")
    entries = {entry["id"]: entry for entry in read(run / "tasks.json")}
    assert {name: entry["audit"]["verdict"] for name, entry in entries.items()} == {
        "right": "clean",
        "misspelt": "does not pay",
        "lenient": "pays for a near miss",
        "lost": "near miss not played",
        "bare": "unproven",
        "solved": "clean",
        "unsolved": "does not pay",
    }
    assert [name for name, entry in entries.items() if not entry["issues"]] == ["right", "solved"]
    assert "it is missing" in entries["misspelt"]["issues"][0] and "line 24" in entries["lenient"]["issues"][0]
    assert "its solution fails the check" in entries["unsolved"]["issues"][0]
    trials = entries["right"]["audit"]["trials"]
    assert [(trial["held_out"], trial["score"]) for trial in trials] == [
        (held_out, score) for held_out in (False, True) for score in (0, 1, 0, 0)
    ]
    screens = [Image.open(io.BytesIO((run / trial["screen"]).read_bytes())).getpixel((0, 0)) for trial in trials[:2]]
    page = (run / "tasks.html").read_text()
    assert screens == [(255, 0, 0), (0, 0, 255)] and trials[0]["screen"] in page and "<script>" not in page


def test_a_template_that_was_trained_on_is_not_held_out_under_any_name(tmp_path):
    reworded = "# a copy\n" + RENAME.replace("I select", "I pick")
    templates = folder_of(tmp_path, a=RENAME, copy=reworded, b=HEAD, c=HEAD.replace("Do", "Try"))
    first = Folders(templates=templates, task_ids=["a"])
    split, tasks = Split(), first.local_tasks()
    split.note([first.variant(tasks.train[0], 99, held_out=False)])
    assert split.trained_on(first, tasks) == []  # its held-out variants are still unseen
    second = Folders(templates=templates, task_ids=["b"], eval_task_ids=["a", "copy", "c"])
    assert split.trained_on(second, second.local_tasks()) == ["a", "copy"]


def test_no_vm_time_goes_on_leak_checks_of_a_template():
    task, watch = WaaEnv(templates="shipped").local_tasks().train[0], LeakWatch(Ledger(()), every=1)
    watch.record_episode(task, Episode(task, (), 1.0, "done"))  # as when it asks only for an answer
    assert not watch.leaking and not watch.control_due(task) and watch.control_due(replace(task, spec={}))


@pytest.mark.parametrize("setting", ["mine", "mine/a.yaml"])
def test_a_remote_launch_carries_the_templates_and_only_what_they_use(tmp_path, monkeypatch, setting):
    text = HEAD + "params: {n: [x, y]}\nfiles: {a.txt: {copy: data\\$n.txt}}\nopen: a.txt\n"
    (data := Path(folder_of(tmp_path, a=text), "data")).mkdir()
    for name in ("x.txt", "y.txt", "private.key"):
        (data / name).write_text(name)
    monkeypatch.chdir(tmp_path)
    settings = ("env=waa", f"env.templates={setting}", "launch=ssh", "launch.host=127.0.0.1")
    staged = bundle.stage(config := config_of(*settings), tmp_path / "run")
    for place, source in staged.inputs.items():
        shutil.copytree(source, tmp_path / "there" / place)
    assert sorted(path.name for path in (tmp_path / "there").rglob("*.*") if path.is_file()) == [
        "a.yaml",
        "x.txt",
        "y.txt",
    ]
    there = tmp_path / "there" / json.loads((staged.folder / bundle.SETTINGS).read_text())["config"]["env"]["templates"]
    assert WaaEnv(templates=str(there)).local_tasks().train[0].fingerprint == config.env.local_tasks().train[0].template
    folder_of(tmp_path, a=text.replace("open:", "opne:"))
    with pytest.raises(UserError, match="line 6"):
        bundle.stage(config_of(*settings), tmp_path / "run")
