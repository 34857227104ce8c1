"""The docs' tables cover the product, and their commands and examples run."""

import re
import runpy
import shlex
import shutil
import subprocess
import tomllib

import pytest
from common import MAIN
from forked import run_forked
from manual import PAGES, block, commands, first_cells, write_examples, write_first_task
from sim_expert import expert_steps
from support import ROOT, SHORT, cli, config_of, numbers, read, run
from test_supervised import demo_folder, demonstrations

from waa_rl.config.parse import keys_of, shipped_classes
from waa_rl.config.schema import Config
from waa_rl.envs.sim.env import sim_task
from waa_rl.runs.checkpoint_files import MANIFEST, new_checkpoint
from waa_rl.runs.episodes import read_records

COMMANDS = sorted({tuple(words) for page in PAGES for words in commands(page)})
OURS = [words[2 if words[0] == "python" else 1 :] for words in COMMANDS if {"main.py", "waa-rl"} & set(words[:2])]
OTHERS = [words for words in COMMANDS if not {"main.py", "waa-rl"} & set(words[:2])]
FOR_THE_VM_HOST = ("docker", "cd ", "ssh ", "export ", "WAA_RL_SCORER_TOKEN=")


def test_every_setting_has_one_row():
    keys = set(keys_of(Config))
    for (group, _), cls in shipped_classes().items():
        keys |= set(keys_of(cls, f"{group}."))
    # Each env has its own row for these.
    rows = {"env.request_timeout": 3, "env.width": 2, "env.height": 2, "env.templates": 2, "env.apps": 2}
    cells = first_cells("Key | Default")
    assert {key for key in keys if cells.count(f"`{key}`") != rows.get(key, 1)} == set()


def test_every_shipped_option_is_listed_with_its_group():
    rows = dict(re.findall(r"^\| `(\w+)` \|(.*)", (ROOT / "docs/reference/settings.md").read_text(), re.MULTILINE))
    options = {(path.parent.name, path.stem) for path in (ROOT / "conf").glob("*/*.yaml")}
    assert options and {(group, name) for group, name in options if f"`{name}`" not in rows[group]} == set()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_every_page_that_the_product_names_exists_and_every_page_is_in_the_index():
    sources = (
        path
        for name in ("waa_rl", "conf", "experiments")
        for kind in ("py", "yaml")
        for path in (ROOT / name).rglob(f"*.{kind}")
    )
    named = {page for path in sources for page in re.findall(r"docs/[\w/-]+\.md", path.read_text())}
    assert len(named) > 10 and {page for page in named if not (ROOT / page).is_file()} == set()
    indexed = {
        ROOT / "docs" / page for page in re.findall(r"\]\((?!\.\./)([^)#]+)", (ROOT / "docs/README.md").read_text())
    }
    assert {page for page in PAGES if page.name != "README.md"} == indexed


def write_demo(folder):
    settings = demo_folder(folder, block("reference/recordings.md", "yaml"))
    for number in (1, 2, 3):
        screen = expert_steps(sim_task("press", number), (640, 400))[0][0]
        (folder / f"first/{number}.png").write_bytes(screen.png)
    return settings


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """What a reader has made by the time that the commands come up."""
    home = tmp_path_factory.mktemp("home")
    write_examples(home)
    write_first_task(home)
    write_examples(home, own_application := ROOT / "docs/guide/9-your-own-application.md")
    (home / "outputs/captured/templates").mkdir(parents=True)
    captured = re.findall(r"```yaml\n(.*?)```", own_application.read_text(), re.DOTALL)[-1]
    (home / "outputs/captured/templates/replace.yaml").write_text(captured)
    (home / "my_conf/experiments/night.yaml").write_text(block("guide/5-train.md", "yaml"))
    run(home / "made", "trainer.steps=1", "trainer.tasks_per_step=1", "trainer.eval_episodes=3", "trainer.eval_every=1")
    run(home / "made", "mode=export")
    for name in ("mine", "base", "archive"):
        (home / "outputs" / name).symlink_to(home / "made")
    made, prompt = home / "made/checkpoints/step_1", config_of("policy=gui_owl_1_5_4b").policy.prompt_settings()
    manifest = {"prompt": prompt, "state": {}, "split": {}}
    with new_checkpoint(home / "outputs/taught", 1, manifest, 1) as folder:  # as by the model of the guides
        shutil.copytree(made, folder, ignore=shutil.ignore_patterns(MANIFEST), dirs_exist_ok=True)
    run(home / "outputs/collected", "mode=collect", "policy=expert", "collect.episodes=2")
    (home / "outputs/recorded").symlink_to(home / "outputs/collected")
    write_demo(home / "demos")
    names = "vs_code/9a", "vs_code/1b", "file_explorer/2c", "notepad/3d", "libreoffice_calc/4e", "libreoffice_writer/5f"
    for name in names:
        path = home / f"WindowsAgentArena/examples/{name}.json"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text('{"instruction": "Do it", "evaluator": {"func": "exact_match"}}')
    return home


@pytest.mark.parametrize("words", OURS, ids=" ".join)
def test_every_command_of_ours_composes_and_passes_its_checks(home, tmp_path, words):
    places = (
        ()
        if {"mode=report", "mode=export"} & set(words)
        else (f"hydra.run.dir={tmp_path}", f"hydra.sweep.dir={tmp_path}")
    )
    one_seed = ["seed=1"] if "experiments=techniques" in words else []
    options = words if "--help" in words else [*words, *one_seed, "dry_run=true", *places]
    done = run_forked([*MAIN, *options], home)
    assert done.returncode == 0, done.stderr
    assert ("Usage:" if "--help" in words else "Dry run") in done.stdout


@pytest.mark.parametrize("words", OTHERS, ids=" ".join)
def test_every_other_command_is_understood(monkeypatch, tmp_path, words):
    class Parsed(Exception):
        pass

    def parse_only(parser):
        assert not parser.parse_known_args(words[2:])[1]
        raise Parsed

    if words[0] == "make":
        subprocess.run([*words, "--dry-run"], cwd=ROOT, check=True, capture_output=True)
    elif words[0] == "python":
        monkeypatch.setattr("argparse.ArgumentParser.parse_args", parse_only)
        with pytest.raises(Parsed):
            runpy.run_path(str(ROOT / words[1]), run_name="__main__")
    elif words[0] == "pip":
        extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
        assert words[-1].strip(".[]") in extras
    elif "pytest" in words:
        assert (ROOT / words[-1]).is_dir()
    elif words[0] == "mkdir":
        line = " ".join(word if word in ("&&", ">") else shlex.quote(word) for word in words)
        subprocess.run(line, shell=True, cwd=tmp_path, check=True)
        written = tmp_path / words[-1]
        assert written.stem in config_of("env=linux", f"env.apps={written.parent}").env.applications
    else:
        assert " ".join(words).startswith((*FOR_THE_VM_HOST, "source ", "sudo apt ", "transformers serve "))


def test_a_users_env_and_algorithm_learn_from_their_own_folder(tmp_path):
    write_examples(tmp_path)
    words = block("reference/extending.md", "sh").split()[1:]
    command = [*MAIN, *words, "hydra.run.dir=run", "record.groups_per_step=null"]
    done = run_forked(command, tmp_path)
    assert done.returncode == 0, done.stderr
    summary = read(tmp_path / "run/summary.json")
    assert summary["eval_after"] > summary["eval_before"] + 0.15
    group = [r for r in read_records(tmp_path / "run/episodes") if (r["step"], r["group"]) == (1, 0)]
    rewards = [record["reward"] for record in group for _ in record["turns"]]
    wanted = [2 * (reward - sum(rewards) / len(rewards)) for reward in rewards]
    assert any(wanted) and [t["advantage"] for r in group for t in r["turns"]] == pytest.approx(wanted, abs=1e-3)
    refused = run_forked([*command, "env.lamps=many"], tmp_path)
    assert "env.lamps=many: it must be a valid integer" in refused.stderr


def test_the_example_subclasses_take_effect_and_every_metric_has_a_row(tmp_path):
    write_examples(tmp_path)
    (classes,) = (words for words in OURS if "my_classes" in "".join(words))
    more = "trainer.steps=3", "record.groups_per_step=null", "algo.kl_coef=0.01"
    done = cli(tmp_path / "run", *SHORT, *classes, *more, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    records = [record for record in read_records(tmp_path / "run/episodes") if record["split"] == "train"]
    advantages = [turn["advantage"] for record in records for turn in record["turns"]]
    assert min(advantages) == 0 < max(advantages)
    assert {record["task"]["id"] for record in records if record["step"] < 3} == {"open_app"}
    assert len(read(tmp_path / "run/summary.json")["trained_tasks"]) > 1
    logged = {key for row in numbers(tmp_path / "run") for key in row}
    assert {key for key in logged if f"`{key}`" not in first_cells("Metric")} == {"train/longest_episode"}


def test_the_example_demonstration_loads(tmp_path):
    assert len(demonstrations(*write_demo(tmp_path))[0].turns) == 3
