import json
import shutil
import subprocess
import sys

import peft
import pytest
import torch
import transformers
from common import lines
from random_models import save_random
from safetensors.torch import load_file, save_file
from support import SHORT, config_of, read, run
from test_policy import queries_for

from waa_rl.errors import UserError
from waa_rl.policy.load import load_policy

FOREIGN = {
    "lora with dropout": peft.LoraConfig(r=3, target_modules=r".*\.q_proj", lora_dropout=0.5, init_lora_weights=False),
    "lora in the vision tower": peft.LoraConfig(r=2, target_modules=["qkv", "v_proj"], init_lora_weights=False),
    "lora with its own embeddings": peft.LoraConfig(
        r=2, target_modules=["q_proj"], modules_to_save=["embed_tokens"], init_lora_weights=False
    ),
    "dora": peft.LoraConfig(r=2, target_modules=["up_proj"], use_dora=True, init_lora_weights=False),
    "ia3": peft.IA3Config(target_modules=["k_proj"], feedforward_modules=[], init_ia3_weights=False),
}


def foreign_adapter(folder, kind="lora with dropout"):
    overrides = save_random("qwen3_vl", folder / "model")
    base = transformers.AutoModelForImageTextToText.from_pretrained(folder / "model")
    peft.get_peft_model(base, FOREIGN[kind]).save_pretrained(folder / "adapter")
    return [*overrides, f"policy.lora_checkpoint={folder / 'adapter'}"]


@pytest.mark.parametrize("kind", FOREIGN)
def test_training_continues_from_any_peft_adapter(tmp_path, kind):
    overrides = foreign_adapter(tmp_path, kind)
    run(tmp_path / "run", *overrides, "mode=sft", "trainer.steps=1", "trainer.eval_episodes=0")
    given, first, trained = (
        load_file(tmp_path / folder / "adapter_model.safetensors")
        for folder in ("adapter", "run/checkpoints/step_0", "run/checkpoints/step_1")
    )
    torch.testing.assert_close(first, given, atol=0, rtol=0)
    assert all(not torch.equal(trained[name], given[name]) for name in given)

    policy = load_policy(config_of(*overrides), tmp_path, tmp_path / "run/checkpoints/step_1")
    queries = queries_for(policy)[:1]
    (reply,) = policy.sample(queries, [(0,)], 1.0)
    with policy.training():
        torch.testing.assert_close(
            policy.logprobs(queries, [reply.token_ids], 1.0)[0], torch.tensor(reply.logprobs), atol=1e-4, rtol=0
        )


def test_an_adapter_of_another_shape_is_refused(tmp_path):
    overrides = foreign_adapter(tmp_path, "dora")
    save_random("qwen3_vl", tmp_path / "model", width=40)
    with pytest.raises(UserError, match=r"does not fit policy\.model.*size mismatch"):
        load_policy(config_of(*overrides), tmp_path)


@pytest.mark.parametrize("extra", [True, False])
def test_an_adapter_with_more_or_fewer_layers_is_refused(tmp_path, extra):
    overrides = foreign_adapter(tmp_path)
    path = tmp_path / "adapter" / "adapter_model.safetensors"
    weights = {name: weight.clone() for name, weight in load_file(path).items()}
    more = {name.replace("layers.1", "layers.2"): weight.clone() for name, weight in weights.items()}
    save_file(weights | more if extra else {n: w for n, w in weights.items() if "layers.1" not in n}, path)
    with pytest.raises(UserError, match="does not fit"):
        load_policy(config_of(*overrides), tmp_path)


def test_our_adapter_on_other_weights_of_the_same_shape_is_refused(tmp_path):
    run(
        tmp_path / "run",
        *save_random("qwen3_vl", tmp_path / "a"),
        "mode=sft",
        "trainer.steps=1",
        "trainer.eval_episodes=0",
    )
    other = [*save_random("qwen3_vl", tmp_path / "b", seed=1), f"policy.lora_checkpoint={tmp_path / 'run'}"]
    with pytest.raises(UserError, match="other weights"):
        load_policy(config_of(*other), tmp_path)
    assert load_policy(config_of(*other, "policy.allow_other_base=true"), tmp_path).trainable()


def test_a_pickled_adapter_is_never_loaded(tmp_path):
    overrides = foreign_adapter(tmp_path)
    (tmp_path / "adapter/adapter_model.safetensors").rename(tmp_path / "adapter/adapter_model.bin")
    with pytest.raises(UserError, match="pickle"):
        run(tmp_path / "run", *overrides)


def test_a_tiny_adapter_outlives_the_cache_and_a_move(tmp_path, monkeypatch):
    after = run(tmp_path / "run", *SHORT, "trainer.eval_episodes=60")
    shutil.move(tmp_path / "run", tmp_path / "moved")
    monkeypatch.setenv("WAA_RL_CACHE", str(tmp_path / "empty"))
    adapter = f"policy.lora_checkpoint={tmp_path / 'moved/checkpoints/step_2'}"
    assert run(tmp_path / "eval", "mode=eval", "trainer.eval_episodes=60", adapter) == after
    assert read(tmp_path / "eval/summary.json")["eval_after"] == after
    assert not (tmp_path / "empty").exists()


@pytest.mark.long
def test_jobs_that_start_together_warm_start_once(tmp_path, monkeypatch):
    monkeypatch.setenv("WAA_RL_CACHE", str(tmp_path / "cache"))
    script = f"""
import pathlib, time
from waa_rl.policy.tiny import cache, warm_start
warm_start._MOST_STEPS = 2
def counted(**options):
    with open({json.dumps(str(tmp_path / "starts"))}, "a") as file:
        file.write("1\\n")
    while len(list(pathlib.Path({json.dumps(str(tmp_path))}).glob("ready*"))) < 2:
        time.sleep(0.05)
    return warm_start.warm_start(**options)
cache.warm_start = counted
pathlib.Path({json.dumps(str(tmp_path))}, f"ready{{time.time_ns()}}").touch()
assert (cache.cached_tiny() / "model.safetensors").is_file()
"""
    jobs = [subprocess.Popen([sys.executable, "-c", script]) for _ in range(2)]
    assert [job.wait() for job in jobs] == [0, 0]
    assert lines(tmp_path / "starts") == [1]
