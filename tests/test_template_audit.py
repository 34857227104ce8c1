"""Templates in a run: the audit, the split, leak checks and a remote launch's files."""

import io
import json
import re
import shutil
import tempfile
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

import pytest
from common import start
from PIL import Image
from support import config_of, read, run, staged
from test_templates import HEAD, RENAME, Folders

from waa_rl.actions import Click, Type
from waa_rl.envs.pool.leaks import LeakWatch
from waa_rl.envs.pool.ledger import Ledger
from waa_rl.envs.templates.env import TemplateDesktop
from waa_rl.envs.templates.variant import Result
from waa_rl.envs.waa import WaaEnv
from waa_rl.episode import Episode, Observation
from waa_rl.errors import UserError
from waa_rl.evaluation.split import Split
from waa_rl.launch.bundle import SETTINGS


class Renamer(TemplateDesktop):
    """A file manager in which a click selects a file of Documents, and typing renames it."""

    def __init__(self, env):
        self.env, self.folder = env, tempfile.TemporaryDirectory()
        self.home = Path(self.folder.name, "home")

    async def reset(self, task):
        shutil.rmtree(self.home, ignore_errors=True)
        self.variant = self.env.variant_of(task)
        self.variant.write(self.home)
        self.selected = None
        self.steps, self.files = iter(self.variant.expert), sorted(self.home.glob("Documents/*"))
        return Observation(Image.new("RGB", (8, 8), "red"))

    async def expert(self, task):
        step, names = next(self.steps), [path.name for path in self.files]
        if all(target.name in names for target in step.targets):
            return step.action(*((0, names.index(target.name)) for target in step.targets))

    async def step(self, action):
        if isinstance(action, Click):
            self.selected = self.files[action.y % len(self.files)]
        elif isinstance(action, Type) and self.selected:
            self.selected.rename(self.selected.with_stem(action.text.strip()))
        return Observation(Image.new("RGB", (8, 8), "blue"))

    async def score(self, task, final_action):
        self.result = Result(self.variant.read(self.home))
        self.score_note = self.variant.failure(self.result.state) or ""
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
    with pytest.raises(UserError, match="not clean for bare, lenient, lost, misspelt, unsolved"):
        start(config, folder := tmp_path / "run")
    entries = {entry["id"]: entry for entry in read(folder / "tasks.json")}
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
    trials = [trial for trial in entries["right"]["audit"]["trials"] if not trial["invented"]]
    assert [(trial["held_out"], trial["score"]) for trial in trials] == [
        (held_out, score) for held_out in (False, True) for score in (0, 1, 0, 0)
    ]
    screens = [Image.open(io.BytesIO((folder / trial["screen"]).read_bytes())).getpixel((0, 0)) for trial in trials[:2]]
    page = (folder / "tasks.html").read_text()
    assert screens == [(255, 0, 0), (0, 0, 255)] and trials[0]["screen"] in page and "<script>" not in page


SOLVED = """\
app: files
instruction: Copy $file.txt to Backup.
params:
  file, a, b: word
files: {$file.txt: About $file, $a.txt: About $a, $b.txt: About $b, Backup/: }
check: {Backup/$file.txt: {same_as: $file.txt}}
solution:
  files: {Backup/$file.txt: About $file}
"""
EXPERT_ONLY = RENAME[: RENAME.index("near_misses:")]
ANY_RENAME = "check: {Documents/$new.txt: exists}\nallow: Documents/*.txt\nexpert:"


@pytest.mark.parametrize(
    ("text", "paid"),
    [
        (EXPERT_ONLY, []),
        (EXPERT_ONLY + "  - key: f5\n    why: It does no harm.\n", []),
        (EXPERT_ONLY + "allow: Downloads", []),
        (EXPERT_ONLY + "allow: '*'", ["the expert plus one more change"]),
        (EXPERT_ONLY.replace("{same_as: Documents/$old.txt}", "exists"), ["the expert plus one more change"]),
        (re.sub(r"check:.*expert:", ANY_RENAME, EXPERT_ONLY, flags=re.DOTALL), ["the expert on"]),
        (SOLVED, []),
        (SOLVED + "allow: Backup", ["the solutions for"]),
        (
            SOLVED.replace("About $file}\n", "About $file, log: copied}\n") + "allow: log",
            ["the solution cut short, without writing log"],
        ),
    ],
    ids=range(9),
)
def test_the_audit_invents_wrong_attempts_and_counts_each_trial(tmp_path, capsys, text, paid):
    config = replace(config_of("mode=tasks", "tasks.audit=true"), env=Renaming(templates=folder_of(tmp_path, own=text)))
    with pytest.raises(UserError, match="not clean for own") if paid else nullcontext():
        start(config, tmp_path / "run")
    (entry,) = read(tmp_path / "run/tasks.json")
    trials = entry["audit"]["trials"]
    wrong = [trial["trial"] for trial in trials if trial["verdict"] == "pays for a wrong attempt"]
    assert all(any(name.startswith(start) for name in wrong) for start in paid) and bool(wrong) == bool(paid)
    assert sum(trial["invented"] for trial in trials) >= 4
    assert f"audit trial {len(trials)}/{len(trials)}" in capsys.readouterr().out


@pytest.mark.parametrize("mode", ["train", "eval", "sft", "collect", "overnight"])
def test_a_plan_says_when_an_expert_needs_more_turns_than_an_episode_has(tmp_path, caplog, mode):
    settings = "env=linux", "env.task_ids=[files-rename,files-rename-missing]", "dry_run=true", f"mode={mode}"
    for steps, expected in (3, ""), (2, "need: files-rename (3)."):
        caplog.clear()
        run(tmp_path, *settings, *["overnight.hours=1"] * (mode == "overnight"), f"env.max_steps={steps}")
        assert expected in caplog.text and ("fewer turns" in caplog.text) == bool(expected)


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
    assert not watch.leaking and not watch.control_due(task, has_snapshot=False)
    assert watch.control_due(replace(task, spec={}), has_snapshot=False)


@pytest.mark.parametrize("setting", ["mine", "mine/a.yaml"])
def test_a_remote_launch_carries_the_templates_and_only_what_they_use(tmp_path, monkeypatch, setting):
    text = HEAD + "params: {n: [x, y]}\nfiles: {a.txt: {copy: data\\$n.txt}}\nopen: a.txt\n"
    (data := Path(folder_of(tmp_path, a=text), "data")).mkdir()
    for name in ("x.txt", "y.txt", "private.key"):
        (data / name).write_text(name)
    monkeypatch.chdir(tmp_path)
    settings = ("env=waa", f"env.templates={setting}", "launch=ssh", "launch.host=127.0.0.1")
    bundle = staged(config := config_of(*settings), tmp_path / "run")
    (sent,) = bundle.inputs.parts
    for name in sent.files:
        (copy := tmp_path / "there" / sent.place / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(sent.root / name, copy)
    assert sorted(path.name for path in (tmp_path / "there").rglob("*.*") if path.is_file()) == [
        "a.yaml",
        "x.txt",
        "y.txt",
    ]
    there = tmp_path / "there" / json.loads((bundle.folder / SETTINGS).read_text())["config"]["env"]["templates"]
    assert WaaEnv(templates=str(there)).local_tasks().train[0].fingerprint == config.env.local_tasks().train[0].template
    folder_of(tmp_path, a=text.replace("open:", "opne:"))
    with pytest.raises(UserError, match="line 6"):
        staged(config_of(*settings), tmp_path / "run")
