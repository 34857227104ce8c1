"""The tuned path does less work than the stock model, and gives its results."""

import asyncio
from collections import Counter
from copy import deepcopy
from dataclasses import replace

import pytest
import torch
from dispatch import HostReads, Operations, record_on_cpu
from PIL import Image
from random_models import TEXT
from sim_expert import expert_steps
from stock import assert_sampled_as_stock, policy_of, queries_for, stock_logprobs
from support import config_of
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode
from transformers.activations import GELUTanh

from waa_rl.actions import Click
from waa_rl.agents.base import query_of
from waa_rl.backends.standalone import Trainer
from waa_rl.envs.sim.env import sim_task
from waa_rl.episode import Observation, Query, Reply, Turn
from waa_rl.models.prompt_builder import Step
from waa_rl.policy.agent import LocalAgent
from waa_rl.policy.executor import ModelExecutor
from waa_rl.policy.fast.cpu import tune_for_cpu
from waa_rl.policy.fast.runner import FastRunner
from waa_rl.policy.load import load_policy

FAMILIES = ("qwen2_5_vl", "qwen3_vl", "qwen3_5")
NATIVE = "policy.prompt=native", "policy.screenshots=3", "policy.max_new_tokens=5"
SMOLVLM2 = "policy=smolvlm", "policy.model=HuggingFaceTB/SmolVLM2-500M-Video-Instruct"


@pytest.fixture(autouse=True)
def short_spans(monkeypatch):
    """At this scale, so that the small models take every branch that a large one does."""
    monkeypatch.setattr("waa_rl.policy.fast.prefixes._MIN_SPAN", 8)
    monkeypatch.setattr("waa_rl.policy.fast.prefixes._MIN_RECURRENT_SPAN", 8)
    monkeypatch.setattr("waa_rl.policy.fast.attention._MIN_QUERIES", 16)
    monkeypatch.setattr("waa_rl.policy.fast.recurrence._STRETCH", 50)


def episode(policy, layout=0, size=(128, 128)):
    """The expert's four turns, as the policy is shown them."""
    task = sim_task("confirm", layout)
    screens, actions = zip(*expert_steps(task, size), strict=True)
    queries = []
    for turn, screen in enumerate(screens):
        prompt = policy.builder.build(task.instruction, [Step(action, size) for action in actions[:turn]], size)
        queries.append(Query(prompt, screen, screens[turn + 1 - len(prompt.image_sizes) : turn]))
    return queries


def sample(policy, queries):
    return policy.sample(queries, [(row,) for row in range(len(queries))], 1.0)


def work_done(policy):
    """Counts the pictures and tokens that pass through the model from now on."""
    done, inner = Counter(), policy.base.model
    inner.visual.register_forward_pre_hook(
        lambda _, __, named: done.update(pictures=len(named["grid_thw"])), with_kwargs=True
    )
    inner.language_model.embed_tokens.register_forward_pre_hook(lambda _, x: done.update(tokens=x[0].numel()))
    return done


def assert_a_step_has_the_stock_gradient(config, policy, queries, replies):
    """The trainer's own update, whose gradient is read as the optimiser gets it."""
    weights, advantages = list(policy.trainable().values()), ([1.0, -0.5, 0.7, -1.0, 0.3, 2.0] * 3)[: len(queries)]
    tokens, wanted, ours = sum(len(reply.token_ids) for reply in replies), 0, []
    for query, reply, advantage in zip(queries, replies, advantages, strict=True):
        logprobs = stock_logprobs(policy.model, policy, query, reply.token_ids, 1.0)
        torch.testing.assert_close(torch.tensor(reply.logprobs), logprobs, atol=1e-3, rtol=0)
        parts = torch.autograd.grad(-advantage * logprobs.sum() / tokens, weights)
        wanted += torch.nn.utils.parameters_to_vector(part.contiguous() for part in parts)
    trainer = Trainer(config, LocalAgent(policy, ModelExecutor(inline=True), lambda _: None), lambda step, tasks: ())
    trainer._optimizer.register_step_pre_hook(lambda *_: ours.extend(weight.grad.flatten() for weight in weights))
    turns = [
        Turn(query.observation, query.prompt, reply, None, earlier=query.earlier)
        for query, reply in zip(queries, replies, strict=True)
    ]
    before = weights[-1].clone()
    metrics = asyncio.run(trainer.update(turns, advantages))
    assert (torch.cat(ours) - wanted).norm() < 1e-3 * wanted.norm()
    assert metrics["train/logprob_gap"] < 1e-4 and not torch.equal(weights[-1], before)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("checkpointing", [False, True])
def test_a_step_with_three_screenshots_a_prompt_has_the_stock_gradient(tmp_path, family, checkpointing):
    settings = *NATIVE, "policy.temperature=1", "trainer.max_grad_norm=1e9"
    policy = policy_of(family, tmp_path, *settings, f"hardware.gradient_checkpointing={checkpointing}")
    queries = [*episode(policy), episode(policy, 1, (200, 128))[2]]
    queries.append(replace(queries[2], earlier=queries[2].earlier[::-1]))
    assert isinstance(policy.runner, FastRunner) and [len(query.pictures) for query in queries] == [1, 2, 3, 2, 3, 3]
    assert_a_step_has_the_stock_gradient(config_of(*settings), policy, queries, sample(policy, queries))


@pytest.mark.long
def test_smolvlm2_takes_a_step_with_three_screenshots_a_prompt_and_has_the_stock_gradient(tmp_path):
    config = config_of(*SMOLVLM2, *NATIVE, "policy.describe_actions=false", "trainer.max_grad_norm=1e9")
    policy = load_policy(config, tmp_path)
    for weight in policy.trainable().values():
        weight.data.normal_(std=0.01)
    first, _, third, _ = episode(policy)
    assert isinstance(policy.runner, FastRunner) and len(third.pictures) == 3
    replies = [*sample(policy, [first]), *sample(policy, [third])]
    assert_a_step_has_the_stock_gradient(config, policy, [first, third], replies)


@pytest.mark.long
def test_smolvlm_has_the_processors_tokens_when_it_splits_pictures_into_tiles(tmp_path):
    tiles = "policy.image_processor.do_image_splitting=true", "policy.image_processor.size.longest_edge=1024"
    policy = load_policy(config_of("policy=smolvlm", *NATIVE, *tiles), tmp_path)
    query = episode(policy, size=(400, 128))[2]
    assert policy.runner._rows.of(query).ids.tolist() == policy.runner.encode(query)["input_ids"][0].tolist()
    assert policy.runner.prompt_length(query) > 3 * 3 * 64


@pytest.mark.parametrize("family", FAMILIES)
def test_an_episode_pays_once_for_each_screenshot_and_each_turn(tmp_path, family):
    policy = policy_of(family, tmp_path, *NATIVE, "policy.max_new_tokens=1")
    policy.processor.chat_template = policy.processor.chat_template.replace(  # it ends no message; real ones do
        "{% endif %}{% endfor %}{% if add", "{% endif %}<|im_end|>{% endfor %}{% if add"
    )
    queries, done = episode(policy)[:3], work_done(policy)
    longest = policy.runner.prompt_length(queries[-1])
    for query in queries:
        sample(policy, [query] * 8)
    assert done["pictures"] == 3 and done.pop("tokens") <= longest + 2 * 3
    policy.logprobs(queries, [(7, 8)] * 3, 1.0)
    assert done["pictures"] == 3 and done["tokens"] <= longest + 3 * 2


def long_episode(policy, size):
    """Fifteen turns, each with a screen of its own."""
    turns = []
    for number in range(15):
        seen = Observation(Image.new("RGB", size, (16 * number, 255 - 16 * number, 0)))
        query, click = query_of(policy.builder, sim_task("confirm", 0), turns, seen), Click(number, 5)
        turns.append(Turn(seen, query.prompt, Reply(policy.builder.render(click, size)), click, earlier=query.earlier))
    return [turn.query for turn in turns]


LONG = *NATIVE, "policy.screenshots=5", "policy.history=null", "hardware.micro_batch_tokens=64"


@pytest.mark.parametrize("family", FAMILIES)
def test_an_episode_that_drops_screens_has_the_stock_gradient(tmp_path, family):
    settings = *LONG, "policy.temperature=1", "trainer.max_grad_norm=1e9", "hardware.gradient_checkpointing=true"
    policy = policy_of(family, tmp_path, *settings)
    queries = long_episode(policy, (128, 128))
    assert [len(query.pictures) for query in queries] == [1, 2, 3, 4, 5, 2, 3, 4, 5, 2, 3, 4, 5, 2, 3]
    replies = [policy.sample([query], [(turn,)], 1.0)[0] for turn, query in enumerate(queries)]
    assert_a_step_has_the_stock_gradient(config_of(*settings), policy, queries, replies)


def test_dropping_several_screens_at_a_time_saves_most_tokens_in_sampling_and_in_training(tmp_path):
    def tokens(rule):
        policy = policy_of(
            "qwen3_vl", tmp_path / rule, *LONG, "policy.max_pixels=300000", f"policy.min_screenshots={rule}"
        )
        queries, done = long_episode(policy, (512, 512)), work_done(policy)
        replies = [sample(policy, [query])[0].token_ids for query in queries]
        sampling = done.pop("tokens")
        for rows in (passes := policy.runner.passes(queries, replies)):
            policy.logprobs([queries[row] for row in rows], [replies[row] for row in rows], 1.0)
        return sampling, done["tokens"], len(passes)

    (*several, passes), (*single, _) = tokens("auto"), tokens("null")
    assert passes == 4 and all(2.5 * ours < theirs for ours, theirs in zip(several, single, strict=True))


def test_a_group_pays_once_for_its_prompt(tmp_path):
    policy = policy_of("qwen3_vl", tmp_path, "policy.max_new_tokens=1")
    query, done = queries_for(policy)[0], work_done(policy)
    prompt = policy.runner.prompt_length(query)
    policy.base.lm_head.register_forward_pre_hook(lambda _, x: done.update(logits=len(x[0])))
    sample(policy, [query] * 8)
    assert done == {"pictures": 1, "tokens": prompt, "logits": 1}
    policy.logprobs([query] * 8, [(row, 7, 7) for row in range(8)], 1.0)
    assert done == {"pictures": 1, "tokens": 2 * prompt + 8 * 2, "logits": 1 + 8 * 3}


@pytest.mark.parametrize("family", FAMILIES)
def test_kept_prefixes_give_the_stock_samples_in_any_company_until_the_weights_change(tmp_path, family):
    policy = policy_of(family, tmp_path, *NATIVE, "policy.describe_actions=true")
    one, other = episode(policy), episode(policy, 1, (200, 128))
    forked = replace(one[2], earlier=(one[0].observation, one[3].observation))
    for queries in ([one[0]], [one[1], other[0], one[0]], [forked, other[1], one[2], one[2], one[3]]):
        assert_sampled_as_stock(policy, queries, sample(policy, queries))
    start = {name: weight.detach().clone() for name, weight in policy.trainable().items()}
    policy.logprobs(one[:1], [(7, 8)], 1.0).sum().backward()
    torch.optim.AdamW(policy.trainable().values(), 0.01).step()
    assert_sampled_as_stock(policy, one, sample(policy, one))
    with policy.with_weights(start):
        assert_sampled_as_stock(policy, one, sample(policy, one))


@pytest.mark.parametrize(("megabytes", "kept"), [(0, False), (1, False), (16, True)])
def test_kept_prefixes_stay_within_their_bound(tmp_path, monkeypatch, megabytes, kept):
    monkeypatch.setitem(TEXT, "num_hidden_layers", 24)  # 4.6 KB a token
    settings = *NATIVE, "policy.max_new_tokens=1", f"hardware.prefix_cache_mb={megabytes}"
    policy = policy_of("qwen3_vl", tmp_path, *settings)
    queries, done = [episode(policy, layout)[2] for layout in range(4)], work_done(policy)
    for query in queries:
        sample(policy, [query])
    done.clear()
    replies = sample(policy, queries[:1])
    assert (done["tokens"] < 8) == kept
    assert_sampled_as_stock(policy, queries[:1], replies)


def test_the_feature_cache_keeps_within_its_bound(tmp_path):
    policy = policy_of("qwen3_vl", tmp_path, "hardware.feature_cache_mb=1")
    first, done = queries_for(policy)[0], work_done(policy)
    screens = [expert_steps(sim_task("press", number))[0][0] for number in range(150)]
    for screen in [*screens, screens[-1], screens[0]]:  # 9 KB each
        policy.runner.vision.features(replace(first, observation=screen).pictures)
    assert done["pictures"] == 151


@pytest.mark.skipif(not torch.backends.mkl.is_available(), reason="needs an x86 CPU")
@pytest.mark.parametrize("instructions", ["AVX2", "AVX512"])
@pytest.mark.parametrize("shape", [(1,), (9,), (40,), (2, 5)])
def test_layers_tuned_for_a_cpu_have_the_stock_output_and_gradient(monkeypatch, shape, instructions):
    monkeypatch.setattr("torch.backends.cpu.get_cpu_capability", lambda: instructions)
    stock = torch.nn.Sequential(torch.nn.Linear(200, 400), GELUTanh()).requires_grad_(False)
    tuned, results = deepcopy(stock), []
    tune_for_cpu(tuned)
    wide = (8 * torch.randn(*shape, 400)).requires_grad_()
    for layers in (stock, tuned):
        with Operations() as operations:
            output = layers[1](layers[0](wide[..., ::2]).mul_(2))
        results.append((output, *torch.autograd.grad(output.sum(), wide), layers(wide.detach()[..., 200:])))
        on_onednn = any("mkldnn" in str(call[0]) for call in operations.calls)
        assert on_onednn == (layers is tuned and instructions == "AVX512")
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


class PeakBytes(TorchDispatchMode):
    """Of the tensors that are made inside it and alive at once."""

    def __init__(self):
        super().__init__()
        self.peak, self._alive = 0, {}

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **kwargs or {})
        if isinstance(result, torch.Tensor) and not operation.is_view:
            self._alive[StorageWeakRef(result.untyped_storage())] = result.untyped_storage().nbytes()
            self._alive = {storage: size for storage, size in self._alive.items() if not storage.expired()}
            self.peak = max(self.peak, sum(self._alive.values()))
        return result


def test_sampling_holds_one_copy_of_the_keys_and_values_beside_the_kept_prefixes(tmp_path, monkeypatch):
    monkeypatch.setitem(TEXT, "num_hidden_layers", 48)
    policy = policy_of("qwen3_vl", tmp_path, "policy.max_new_tokens=1", "hardware.prefix_cache_mb=0")
    queries = queries_for(policy)[1:2]
    one_copy = policy.runner.prompt_length(queries[0]) * 48 * 2 * 24 * 4
    sample(policy, queries)
    with PeakBytes() as held:
        sample(policy, queries)
    assert one_copy < held.peak < 1.5 * one_copy


def test_a_token_takes_few_operations_casts_no_weight_and_seldom_waits_for_the_device(tmp_path, monkeypatch):
    monkeypatch.setitem(TEXT, "num_hidden_layers", 36)
    policy = policy_of("qwen3_vl", tmp_path, "hardware.dtype=bfloat16")
    policy._banned[policy._stop] = True
    queries, counts = queries_for(policy)[:2], []
    for limit in (1, 1, 9):  # the first fills the caches
        policy.settings = replace(policy.settings, max_new_tokens=limit)
        with HostReads() as reads, Operations() as operations:
            sample(policy, queries)
        counts.append((len(operations.calls), reads.count))
    assert (counts[2][0] - counts[1][0]) / 8 < 1900 and counts[2][1] - counts[1][1] == 2
    adapter = set(policy.trainable().values())
    assert not any(isinstance(args[0], torch.Tensor) and args[0] in adapter for _, args, _, _ in operations.calls)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_replayed_step_gives_the_same_replies(tmp_path, family):
    policy = policy_of(family, tmp_path, "hardware.dtype=bfloat16", "hardware.prefix_cache_mb=0")
    queries = queries_for(policy)
    wanted, done = sample(policy, queries), work_done(policy)
    policy.runner.graphs.record = record_on_cpu
    assert sample(policy, queries) == wanted and policy.runner.graphs.record
    assert done["tokens"] <= sum(map(policy.runner.prompt_length, queries[:3])) + 2 * len(queries)


def refusing(step):
    step()
    raise RuntimeError("operation not permitted when stream is capturing")


def stuck(step):
    logits = torch.zeros_like(step())
    return lambda: logits


@pytest.mark.parametrize("record", [refusing, stuck])
def test_decoding_goes_on_without_a_graph_that_fails(tmp_path, caplog, record):
    policy = policy_of("qwen3_5", tmp_path, "hardware.prefix_cache_mb=0")
    queries = queries_for(policy)
    wanted = sample(policy, queries)
    policy.runner.graphs.record = record
    assert sample(policy, queries) == wanted == sample(policy, queries)
    assert caplog.text.count("The CUDA graph failed") == 1
