"""The docs' tables cover the product, and their examples run."""

import re

import pytest
from support import ROOT, SHORT, cli, config_of, numbers, read
from test_supervised import demo_folder

from waa_rl.algo import GiGPO
from waa_rl.backends.standalone.demonstrations import Demonstrations
from waa_rl.config.parse import keys_of
from waa_rl.config.schema import Config
from waa_rl.envs.sim import SimEnv
from waa_rl.envs.sim.env import sim_task
from waa_rl.envs.waa import WaaEnv
from waa_rl.tracking.episodes import read_records

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def block(page, language):
    return re.search(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)[1]


def first_cells():
    return " ".join(re.findall(r"^\| (.*?) \|", "\n".join(page.read_text() for page in PAGES), re.MULTILINE))


def test_every_setting_has_a_row():
    keys = {*keys_of(Config), *keys_of(SimEnv, "env."), *keys_of(WaaEnv, "env."), *keys_of(GiGPO, "algo.")}
    assert {key for key in keys if f"`{key}`" not in first_cells()} == set()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_example_subclasses_take_effect_and_every_metric_has_a_row(tmp_path):
    (tmp_path / "my_classes.py").write_text(block("extending.md", "python"))
    classes = block("extending.md", "sh").split()[2:]
    more = "trainer.steps=3", "record.groups_per_step=null", "algo.kl_coef=0.01"
    done = cli(tmp_path / "run", *SHORT, *classes, *more, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    records = [record for record in read_records(tmp_path / "run/episodes") if record["split"] == "train"]
    advantages = [turn["advantage"] for record in records for turn in record["turns"]]
    assert min(advantages) == 0 < max(advantages)
    assert {record["task"]["id"] for record in records if record["step"] < 3} == {"open_app"}
    assert len(read(tmp_path / "run/summary.json")["trained_tasks"]) > 1
    logged = {key for row in numbers(tmp_path / "run") for key in row}
    assert {key for key in logged if f"`{key}`" not in first_cells()} == {"train/longest_episode"}


def test_the_example_demonstration_loads(tmp_path):
    settings = demo_folder(tmp_path, block("supervised.md", "yaml"))
    for number in (1, 2, 3):
        screen = SimEnv(width=640, height=400).demonstrate(sim_task("press", number))[0][0]
        (tmp_path / f"first/{number}.png").write_bytes(screen.png)
    assert len(Demonstrations(config_of(*settings), [], []).stored) == 3
