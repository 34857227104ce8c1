"""What only a CUDA GPU can show. Every test here is skipped without one."""

import pytest
import torch
from stock import policy_of, queries_for
from support import config_of, read, run
from test_fast import FAMILIES, NATIVE, assert_a_step_has_the_stock_gradient, episode, sample

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
GPU = "hardware.gpus=1"


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("checkpointing", [False, True])
def test_a_step_has_the_stock_gradient(tmp_path, family, checkpointing):
    settings = GPU, *NATIVE, "policy.temperature=1", "trainer.max_grad_norm=1e9", "hardware.cuda_graphs=true"
    policy = policy_of(family, tmp_path, *settings, f"hardware.gradient_checkpointing={checkpointing}")
    queries = [*episode(policy), episode(policy, 1, (200, 128))[2]]
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):  # TF32 would round the patches' convolution.
        assert_a_step_has_the_stock_gradient(config_of(*settings), policy, queries, sample(policy, queries))
    assert policy.runner.graphs.record


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("setting", ["hardware.dtype=float32", "hardware.dtype=bfloat16", "policy.load_in_4bit=true"])
def test_graphs_give_the_same_replies_as_batches_and_weights_change(tmp_path, family, setting):
    settings = GPU, "hardware.cuda_graphs=true", "hardware.prefix_cache_mb=0", "hardware.dtype=bfloat16", setting
    policy = policy_of(family, tmp_path, *settings)
    graphs, queries = policy.runner.graphs, queries_for(policy)
    for batch in (queries, queries[:1], queries[1:], queries):
        recorder, graphs.record = graphs.record, None
        wanted, graphs.record = sample(policy, batch), recorder
        assert sample(policy, batch) == wanted and graphs.record
        with torch.no_grad():
            for weight in policy.trainable().values():
                weight.normal_(std=0.05)


def test_graphs_hold_no_more_memory_after_many_batches(tmp_path):
    policy = policy_of("qwen3_vl", tmp_path, GPU, "hardware.cuda_graphs=true", "hardware.dtype=bfloat16")
    queries, held = queries_for(policy), []
    for _ in range(2):
        for number in range(100):
            sample(policy, queries[number % 4 :])
        held.append(torch.cuda.memory_reserved())
    assert held[1] == held[0] and policy.runner.graphs.record


def test_decoding_and_training_go_on_after_a_capture_that_cuda_refuses(tmp_path, caplog):
    settings = GPU, "hardware.cuda_graphs=true", "policy.temperature=1", "trainer.max_grad_norm=1e9"
    policy = policy_of("qwen3_vl", tmp_path, *settings)
    queries = queries_for(policy)
    # A layer that makes the host read a value cannot be captured.
    policy.base.get_decoder().embed_tokens.register_forward_hook(lambda _, __, output: output.sum().item() and None)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        assert_a_step_has_the_stock_gradient(config_of(*settings), policy, queries, sample(policy, queries))
    assert caplog.text.count("The CUDA graph failed") == 1
    assert torch.rand(4, device="cuda").max() < 1


@pytest.mark.long
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_the_tiny_model_learns_and_its_checkpoint_opens_on_a_cpu(tmp_path, dtype):
    run(tmp_path / "gpu", GPU, f"hardware.dtype={dtype}", "hardware.cuda_graphs=true")
    summary = read(tmp_path / "gpu/summary.json")
    assert summary["eval_after"] >= max(0.85, summary["eval_before"] + 0.3)
    assert run(tmp_path / "cpu", "mode=eval", f"policy.lora_checkpoint={tmp_path / 'gpu'}") >= 0.85
