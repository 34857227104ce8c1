from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import pytest
from sim_expert import expert_steps
from support import SHORT, config_of, numbers, read, run

from waa_rl.actions import Click, Done, Type
from waa_rl.data.demonstrations import Dataset
from waa_rl.data.examples import balanced_shares, examples_of, in_epochs
from waa_rl.envs import TaskSet
from waa_rl.envs.sim.env import sim_task
from waa_rl.episode import Reply, Turn
from waa_rl.errors import UserError
from waa_rl.runs.episodes import read_records

DEMO = """\
instruction: Open Mail, écrivez
steps:
  - screenshot: shots\\one two.png
    action: {type: click, x: 12, y: 38}
  - screenshot: shots/one two.png
    action: TYPE(text="héllo")
  - screenshot: shots/one two.png
    action: DONE()
"""


def demo_folder(folder, text=DEMO, encoding="utf-8"):
    (folder / "first/shots").mkdir(parents=True)
    (folder / "first/shots/one two.png").write_bytes(expert_steps(sim_task("press", 0))[0][0].png)
    (folder / "first/demo.yaml").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    return "mode=sft", f"sft.data={folder}"


def demonstrations(*settings):
    config = config_of(*settings)
    return Dataset("sft.data", config.sft.data, config, TaskSet([], []))


def test_an_adapter_learns_from_the_expert_and_rl_continues_from_it(tmp_path):
    run(
        tmp_path / "sft",
        "mode=sft",
        "trainer.steps=120",
        "trainer.lr=5e-3",
        "trainer.eval_episodes=150",
        "trainer.eval_every=0",
    )
    taught = read(tmp_path / "sft/summary.json")
    assert taught["eval_after"] > taught["eval_before"] + 0.1
    run(tmp_path / "rl", *SHORT, "trainer.eval_episodes=150", f"policy.lora_checkpoint={tmp_path / 'sft'}")
    assert read(tmp_path / "rl/summary.json")["eval_before"] == taught["eval_after"]


def test_all_weights_train_resume_exactly_and_load_as_a_model(tmp_path):
    settings = "mode=sft", "sft.full=true", "env.task_ids=[install]", "trainer.lr=1e-3", "trainer.eval_episodes=0"
    run(tmp_path / "whole", *settings, "trainer.steps=40")
    run(tmp_path / "halves", *settings, "trainer.steps=20")
    run(tmp_path / "halves", *settings, "trainer.steps=40")
    rows = numbers(tmp_path / "whole")
    assert rows == numbers(tmp_path / "halves") and rows[-1]["train/loss"] < rows[0]["train/loss"] / 2
    run(tmp_path / "rl", *SHORT, f"policy.model={tmp_path / 'whole/checkpoints/step_40'}")
    assert read(tmp_path / "rl/summary.json")["status"] == "finished"


def test_only_successful_training_episodes_are_imitated(tmp_path):
    run(tmp_path / "rl", *SHORT, "record.groups_per_step=null")
    records = list(read_records(tmp_path / "rl/episodes"))
    wins = [record for record in records if record["reward"] == 1 and record["split"] == "train"]
    settings = "mode=sft", f"sft.data={tmp_path / 'rl'}"
    stored = examples_of(demonstrations(*settings))
    assert 0 < len(wins) < len(records)
    assert len(stored) == sum(turn["action"] is not None for record in wins for turn in record["turns"])
    run(tmp_path / "sft", *settings, "trainer.steps=1", "trainer.eval_episodes=0")
    assert numbers(tmp_path / "sft")[0]["train/grad_norm"] > 0


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_folder_made_by_hand_is_read(tmp_path, encoding):
    (episode,) = demonstrations(*demo_folder(tmp_path, encoding=encoding))
    assert [turn.action for turn in episode.turns] == [Click(12, 38), Type("héllo"), Done()]
    assert (episode.task.instruction, {turn.actor for turn in episode.turns}) == (
        "Open Mail, écrivez",
        {"demonstration"},
    )


def test_demonstrations_train_for_a_vm_without_contacting_one(tmp_path):
    run(tmp_path / "run", *demo_folder(tmp_path / "demos"), "env=waa", "trainer.steps=15", "trainer.eval_episodes=0")
    rows = numbers(tmp_path / "run")
    assert rows[-1]["train/loss"] < rows[0]["train/loss"] * 0.8


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("x: 12", "x: 500", "step 1.*outside the 128x128"),
        ("DONE()", "CLICK(x=812, y=440)", "step 3.*type: click"),
        ("shots\\one two", "gone", "gone.png cannot be read"),
        ("Open Mail,", "Open: Mail:", "line 1"),
        ("instruction", "task", "needs an `instruction`"),
    ],
)
def test_a_mistake_in_a_demonstration_names_its_place(tmp_path, old, new, words):
    with pytest.raises(UserError, match=words):
        demonstrations(*demo_folder(tmp_path, DEMO.replace(old, new)))


def test_an_env_without_an_expert_says_what_to_use(tmp_path):
    with pytest.raises(UserError, match="no scripted expert"):
        run(tmp_path, "mode=sft", "env=waa", "trainer.eval_episodes=0")


def test_balanced_teaching_draws_an_action_by_the_root_of_how_often_it_was_shown():
    screen = expert_steps(sim_task("press", 0))[0][0]

    def click(name, x):
        return replace(Turn.scripted(screen, Click(x, 5), "expert"), reply=Reply("", places={name: (x, 5)}))

    turns = [*(click("Edit", x) for x in range(16)), *(Turn.scripted(screen, Done(), "expert") for _ in range(4))]
    examples = examples_of([SimpleNamespace(turns=[*turns, click("Word Wrap", 1)])])
    shares = balanced_shares(examples)
    drawn = in_epochs(examples, 0, 20 * len(examples), (0,), shares)
    names = Counter(next(iter(one.episode.turns[one.number].reply.places), "done") for one in drawn)
    assert names == {"Edit": 240, "done": 120, "Word Wrap": 60}
    assert len({one.number for one in drawn}) == len(examples)
    assert in_epochs(examples, 30, 8, (0,), shares) == drawn[30:38]
