"""The claims that matter most, at full size."""

import pytest
from chaos import chaos_run
from common import lines
from support import read, run


@pytest.mark.long
def test_the_default_run_learns_and_needs_the_screenshot(tmp_path):
    run(tmp_path / "run")
    summary = read(tmp_path / "run/summary.json")
    assert summary["eval_after"] >= 0.85
    assert summary["eval_after"] - summary["eval_before"] >= 0.30
    blanked = "mode=eval", f"policy.lora_checkpoint={tmp_path / 'run'}", "policy.blank_screen=true"
    assert run(tmp_path / "blank", *blanked) < 0.1


@pytest.mark.long
def test_under_chaos_no_reward_is_false_and_every_step_updates(tmp_path):
    """Held-out success needs some 50 steps to rise clear of its noise: see benchmarks/chaos.py."""
    found = chaos_run(tmp_path, steps=8, lr=1e-3)  # at the benchmark's rate, some orders of faults end in a collapse
    assert len(found["mishaps"]) == 4 and min(found["mishaps"].values()) > 15
    assert sum(found["mishaps"].values()) > 0.15 * found["episodes_begun"]
    assert sum(found["faults"].values()) > 0.1 * found["episodes_wanted"]  # a retried read absorbs some mishaps
    assert found["rewards_checked"] >= found["episodes_trained"] > 0.97 * found["episodes_wanted"]
    assert found["false_rewards"] == 0
    assert all(row["train/grad_norm"] > 0 for row in lines(tmp_path / "run/metrics.jsonl"))
