"""Times one training step of the product against a plain loop and against TRL's GRPOTrainer.

pip install -e '.[benchmarks]'
python benchmarks/step_speed.py --json
python benchmarks/step_speed.py --only product plain_loop

All three get SmolVLM-256M in float32, the same threads, LoRA, prompts and screenshots, and 18 tokens a reply.
Each starts from a newly loaded model, and is timed from its first sample to the end of its optimiser step.
"""

import argparse
import json
import os
import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from common import config_of
from scripted import GROUP, Script, fixed_length_policy, history_script, product_steps, reward, script, seconds

from waa_rl.config.schema import Config
from waa_rl.models.prompt_builder import PromptBuilder
from waa_rl.policy.fast.runner import FastRunner
from waa_rl.policy.policy import Policy

SCREEN = 1280, 720
REPLY = 18
RATIOS = {
    "vs_plain_loop": ("plain_loop", "product"),
    "vs_trl": ("trl", "product_single_turn"),
    "vs_plain_loop_no_two_alike": ("plain_loop", "product_no_two_alike"),
    "vs_plain_loop_native": ("plain_loop_native", "product_native"),
}


def product(config: Config, folder: Path, shown: Script) -> float:
    return seconds(product_steps(config, folder, shown)[0])


def product_untuned(config: Config, folder: Path, shown: Script) -> float:
    with patch("waa_rl.policy.fast.runner.tune_for_cpu"):
        return product(config, folder, shown)


def reading(config: Config, folder: Path, shown: Script) -> float:
    """Only the language model's passes over one rollout's prompts, turn by turn. It is all that kept prefixes save."""
    policy, times = fixed_length_policy(replace(config, policy=replace(config.policy, max_new_tokens=1)), folder), []
    assert isinstance(policy.runner, FastRunner)
    for _ in range(4):  # the first also encodes the screens
        policy.runner._prefixes.forget()
        started = time.monotonic()
        for query in shown[0]:
            policy.sample([query], [(0,)], 1.0)
        times.append(time.monotonic() - started)
    return min(times)


def stock_policy(config: Config, folder: Path) -> Policy:
    """For the peers: the same model and adapter, with none of our layers or attention."""
    with patch("waa_rl.policy.policy.supported", return_value=False):
        return fixed_length_policy(config, folder)


def _lengths(policy: Any) -> dict[str, Any]:
    return {"min_new_tokens": REPLY, "suppress_tokens": policy._banned.nonzero()[:, 0].tolist()}


def plain_loop(config: Config, folder: Path, shown: Script) -> float:
    """One sample at a time through `generate`, then one forward and backward pass each, with all logits."""
    policy = stock_policy(config, folder)
    model, optimiser = policy.model, torch.optim.AdamW(policy.trainable().values(), config.trainer.lr)
    started, samples = time.monotonic(), []
    for member, queries in enumerate(shown):
        for query in queries:
            inputs = policy.runner.encode(query)
            ids = model.generate(**inputs, do_sample=True, top_k=0, max_new_tokens=REPLY, **_lengths(policy))
            assert ids.shape[1] == inputs["input_ids"].shape[1] + REPLY
            samples.append(({**inputs, "input_ids": ids, "attention_mask": torch.ones_like(ids)}, reward(member) - 0.5))
    for inputs, advantage in samples:
        logprobs = model(**inputs, use_cache=False).logits[0, -REPLY - 1 : -1].log_softmax(-1)
        (-advantage * logprobs.gather(1, inputs["input_ids"][0, -REPLY:, None]).mean() / len(samples)).backward()
    torch.nn.utils.clip_grad_norm_(policy.trainable().values(), 1.0)
    optimiser.step()
    return time.monotonic() - started


def trl_step(config: Config, folder: Path, shown: Script) -> float:
    """With no KL term, no gradient checkpointing and no mixed precision, as the product runs here."""
    import datasets
    import transformers
    import trl

    policy, query, marks = stock_policy(config, folder), shown[0][0], []

    class Clock(transformers.TrainerCallback):
        def on_step_begin(self, *_: Any, **__: Any) -> None:
            marks.append(time.monotonic())

        on_step_end = on_step_begin

    def rewards(completion_ids: list[list[int]], **_: Any) -> list[float]:
        assert [len(ids) for ids in completion_ids] == [REPLY] * GROUP
        return list(map(reward, range(GROUP)))

    row = {"prompt": query.prompt.messages(), "image": query.prompt.picture(query.observation.image)}
    settings = trl.GRPOConfig(
        str(folder),
        max_steps=1,
        per_device_train_batch_size=GROUP,
        num_generations=GROUP,
        max_completion_length=REPLY,
        generation_kwargs=_lengths(policy),
        beta=0.0,
        learning_rate=config.trainer.lr,
        use_cpu=True,
        bf16=False,
        gradient_checkpointing=False,
        save_strategy="no",
        logging_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    data = datasets.Dataset.from_list([row])
    trl.GRPOTrainer(policy.model, rewards, settings, data, None, policy.processor, callbacks=[Clock()]).train()
    return marks[1] - marks[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--json", action="store_true", help="end with one line of JSON")
    parser.add_argument("--only", nargs="+", metavar="ROW", help="time only the rows of these names")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    arguments = parser.parse_args()
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    settings = f"policy.max_new_tokens={REPLY}", f"hardware.threads={arguments.threads}", "wandb.mode=disabled"
    configured = partial(config_of, "policy=smolvlm", "algo=grpo", "trainer.steps=1", *settings)
    plain, native = configured("policy.prompt=plain"), configured("policy.screenshots=3")
    forgetful = configured("policy.screenshots=3", "hardware.prefix_cache_mb=0")
    builder = PromptBuilder.of(plain.policy)
    alike, unlike, single = (script(builder, SCREEN, branches) for branches in ((1, 3, 4), (GROUP,) * 3, (1,)))
    history = history_script(PromptBuilder.of(native.policy), SCREEN, (1, 2, 4))
    rows = {
        "product_single_turn": (product, plain, single),
        "trl": (trl_step, plain, single),
        "product": (product, plain, alike),
        "plain_loop": (plain_loop, plain, alike),  # it caches nothing, so its time holds for any screens
        "product_untuned": (product_untuned, plain, alike),
        "product_no_two_alike": (product, plain, unlike),
        "product_native": (product, native, history),
        "product_native_no_prefixes": (product, forgetful, history),
        "reading_native": (reading, native, history),
        "reading_native_no_prefixes": (reading, forgetful, history),
        "plain_loop_native": (plain_loop, native, history),
    }
    if unknown := set(arguments.only or ()) - set(rows):
        parser.error(f"There is no row {unknown.pop()}. Choose from {', '.join(rows)}.")
    with tempfile.TemporaryDirectory() as scratch:  # untimed, or whoever went first would pay for starting torch
        product(plain, Path(scratch), single)
    times = {}
    for name in arguments.only or rows:
        measure, config, shown = rows[name]
        with tempfile.TemporaryDirectory() as scratch:
            times[name] = measure(config, Path(scratch), shown)
        print(f"{name:<28} {times[name]:7.1f} s", flush=True)
    ratios = {name: times[peer] / times[ours] for name, (peer, ours) in RATIOS.items() if {peer, ours} <= set(times)}
    if arguments.json:
        print(json.dumps(ratios | {"threads": arguments.threads, "seconds": times}))
    else:
        print("\n".join(f"{name:<28} {ratio:.1f}x" for name, ratio in ratios.items()))


if __name__ == "__main__":
    main()
