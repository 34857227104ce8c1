"""The claims that matter most, at full size."""

from collections import Counter

from fake_vm import QUICK
from support import lines, numbers, read, run, serving

from waa_rl.actions.types import from_record
from waa_rl.envs.sim.env import Screen
from waa_rl.envs.sim.families import problem
from waa_rl.tracking.episodes import read_records


def test_the_default_run_learns_and_needs_the_screenshot(tmp_path):
    run(tmp_path / "run")
    summary = read(tmp_path / "run/summary.json")
    assert summary["eval_after"] >= 0.85
    assert summary["eval_after"] - summary["eval_before"] >= 0.30
    blanked = "mode=eval", f"policy.lora_checkpoint={tmp_path / 'run'}", "policy.blank_screen=true"
    assert run(tmp_path / "blank", *blanked) < 0.1


def true_reward(record):
    """Replays a recorded episode with no server in between."""
    family, layout = record["task"]["id"].split("-")
    screen = Screen(problem(family, int(layout)), (128, 128))
    actions = [from_record(turn["action"]) for turn in record["turns"] if turn["action"]]
    for action in actions[:-1] if record["ending"] != "max_steps" else actions:
        screen.apply(action)
    return screen.problem.score(screen.world, actions[-1] if actions else None)


def test_under_chaos_no_reward_is_false_and_learning_goes_on(tmp_path):
    with serving(tmp_path / "serve", "serve.chaos=0.2", "serve.outage_seconds=0.7", vms=8) as vms:
        timeouts = "env.request_timeout=0.5", "env.scorer_timeout=0.5", "env.leak_check_every=0"
        sizes = "trainer.steps=40", "trainer.tasks_per_step=8", "trainer.eval_episodes=120", "trainer.save_every=20"
        run(tmp_path / "run", *QUICK, vms, *timeouts, *sizes)
    summary, events = read(tmp_path / "run/summary.json"), lines(tmp_path / "serve/serve.jsonl")
    episodes = [record for record in read_records(tmp_path / "run/episodes") if "reward" in record]
    mishaps = Counter(event["mishap"] for event in events if event["event"] == "chaos")

    assert len(mishaps) == 4 and min(mishaps.values()) > 50
    assert sum(summary["faults"].values()) == sum(row["train/faults"] for row in numbers(tmp_path / "run")) > 300
    assert summary["episodes"] > 0.97 * 40 * 64 and len(episodes) >= summary["episodes"]
    assert [record for record in episodes if record["reward"] != true_reward(record)] == []
    assert summary["eval_after"] > summary["eval_before"] + 0.05
