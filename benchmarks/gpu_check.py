"""Real training steps on a random model of a preset's size, under the cap of hardware=g5_xlarge. It downloads nothing.

python benchmarks/gpu_check.py                         on CUDA; needs up to 10 GB of disk for a moment
python benchmarks/gpu_check.py policy=qwen2_5_vl_3b    another preset of the Qwen2.5-VL or Qwen3-VL architecture
python benchmarks/gpu_check.py --toy                   the same code on a CPU, at toy size

It times decoding with and without a CUDA graph, and then trains. Each step has 8 turns with the longest prompt and
reply that the profile allows, and no two screens alike. It prints as it goes, and gives up after 8 minutes.
"""

import argparse
import gc
import math
import resource
import signal
import sys
import tempfile
import time
from dataclasses import replace
from io import TextIOWrapper
from pathlib import Path
from typing import Any, cast

import huggingface_hub.constants
import torch
import transformers
from common import config_of
from scripted import GROUP, Script, fixed_length_policy, history_script, product_steps, seconds

from waa_rl.actions import Click
from waa_rl.config.schema import Config
from waa_rl.episode import Query
from waa_rl.models import memory
from waa_rl.models.prompt_builder import PromptBuilder, Step
from waa_rl.policy.fast.graphs import CudaRecorder
from waa_rl.policy.fast.runner import FastRunner
from waa_rl.policy.policy import Policy
from waa_rl.policy.tiny.model import new_processor, token_settings
from waa_rl.runs.run_directory import Metrics

_SCREEN, _SCREEN_MIDDLE = (1920, 1080), (960, 540)
_TIMED_TOKENS = 128
_MOST_SECONDS = 450  # leaves half a minute for imports and for deleting the model
_TOY_VISION = {"depth": 2, "hidden_size": 32, "intermediate_size": 64, "num_heads": 2}
_TOY = (
    "policy.dimensions={parameters:2e5,layers:2,hidden:64,intermediate:128,kv_width:32,vocabulary:512}",
    *("policy.max_pixels=50176", "policy.max_new_tokens=16", "hardware.gpus=0", "hardware.host_gib=null"),
)


def _qwen2_5_vl(text: dict[str, Any], head: int, toy: bool, **shared: Any) -> Any:
    vision: dict[str, Any] = {"depth": 32, "hidden_size": 1280, "intermediate_size": 3420, "num_heads": 16}
    if toy:
        vision = _TOY_VISION | {"fullatt_block_indexes": [1]}
    text = text | {"num_attention_heads": text["hidden_size"] // head}
    vision["out_hidden_size"] = text["hidden_size"]
    return transformers.Qwen2_5_VLConfig(text_config=text, vision_config=vision, **shared)


def _qwen3_vl(text: dict[str, Any], head: int, toy: bool, **shared: Any) -> Any:
    """The tower is that of the 2B and 4B models. The 4B model's heads are wider in all than its hidden state."""
    vision: dict[str, Any] = {"depth": 24, "hidden_size": 1024, "intermediate_size": 4096, "num_heads": 16}
    vision["deepstack_visual_indexes"] = [5, 11, 17]
    if toy:
        vision = _TOY_VISION | {"deepstack_visual_indexes": [0]}
    heads = 2 ** math.ceil(math.log2(text["hidden_size"] / head))
    text = text | {"num_attention_heads": heads, "head_dim": head}
    vision["out_hidden_size"] = text["hidden_size"]
    return transformers.Qwen3VLConfig(text_config=text, vision_config=vision, **shared)


_ARCHITECTURES = {14: (_qwen2_5_vl, "Qwen2_5_VLProcessor"), 16: (_qwen3_vl, "Qwen3VLProcessor")}
"""By the size of a patch."""


def save_random_model(config: Config, folder: Path) -> int:
    """With the dimensions of `config` and a byte-level tokenizer. Returns its number of parameters."""
    size, tiny, toy = config.policy.dimensions, new_processor(), not config.hardware.gpus
    head, patch = 32 if toy else 128, config.policy.pixel_multiple // 2
    text = {
        "vocab_size": size.vocabulary,
        "hidden_size": size.hidden,
        "intermediate_size": size.intermediate,
        "num_hidden_layers": size.layers,
        "num_key_value_heads": size.kv_width // head,
        "rope_parameters": {
            "rope_type": "default",
            "rope_theta": 1e6,
            "mrope_section": [head // 8, *[3 * head // 16] * 2],
        },
        "bos_token_id": None,
        "eos_token_id": tiny.tokenizer.eos_token_id,
    }
    architecture, processor = _ARCHITECTURES[patch]
    whole = architecture(text, head, toy, tie_word_embeddings=True, **token_settings(tiny))
    with torch.device("cpu" if toy else "cuda"):
        model = transformers.AutoModelForImageTextToText.from_config(whole, dtype=torch.bfloat16)
    transformers.logging.disable_progress_bar()
    model.save_pretrained(folder)
    parts = transformers.Qwen2VLImageProcessor(patch_size=patch), tiny.tokenizer, tiny.video_processor
    getattr(transformers, processor)(*parts, tiny.chat_template).save_pretrained(folder)
    return int(model.num_parameters())


def longest_turns(config: Config, tokens: int) -> Script:
    """One turn for each rollout, with all of its screens. A byte is a token here, so the instruction fills it up."""
    builder, turns = PromptBuilder.of(config.policy), (GROUP,) * PromptBuilder.of(config.policy).max_screens
    bare = builder.build("", [Step(Click(*_SCREEN_MIDDLE), _SCREEN)] * (len(turns) - 1), _SCREEN)
    pictures = sum(map(math.prod, bare.image_sizes)) // config.policy.pixel_multiple**2
    instruction = "x" * max(1, tokens - pictures - len(bare.transcript()))
    return [rollout[-1:] for rollout in history_script(builder, _SCREEN, turns, instruction)]


def time_decoding(policy: Policy, query: Query) -> None:
    assert isinstance(policy.runner, FastRunner)
    graphs, settings = policy.runner.graphs, policy.settings

    def timed(tokens: int) -> float:
        policy.settings, started = replace(settings, max_new_tokens=tokens), time.perf_counter()
        policy.sample([query], [(0,)], 1.0)  # which ends by waiting for the device
        return time.perf_counter() - started

    print(f"a prompt of {policy.runner.prompt_length(query):,} tokens, read for the first time: {timed(1):.2f} s")
    chosen, graphs.record = graphs.record, None
    timed(2)
    short = timed(1)
    print(f"decoding: {1000 * (timed(1 + _TIMED_TOKENS) - short) / _TIMED_TOKENS:.1f} ms a token")
    if policy.base.device.type == "cuda":
        graphs.record = CudaRecorder()
        timed(2)
        each = 1000 * (timed(1 + _TIMED_TOKENS) - short) / _TIMED_TOKENS
        print(f"with a CUDA graph, its capture included: {f'{each:.1f} ms a token' if graphs.record else 'failed'}")
    policy.settings, graphs.record = settings, chosen


def check(folder: Path, toy: bool, overrides: list[str]) -> None:
    settings = "env=sim", f"env.width={_SCREEN[0]}", f"env.height={_SCREEN[1]}", "trainer.steps=2"
    bytewise = "policy.describe_actions=false", "policy.history=0", f"policy.model={folder / 'model'}"
    chosen = *(_TOY if toy else ()), *overrides
    real = config_of("hardware=g5_xlarge", *chosen)
    config = config_of("hardware=g5_xlarge", "wandb.mode=disabled", *settings, *bytewise, *chosen)
    shown, need = longest_turns(config, 0 if toy else memory.prompt_tokens(real)), memory.estimate(real)
    print(f"{save_random_model(config, folder / 'model') / 1e6:,.1f}M parameters")
    if not toy:
        gc.collect()
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
        card, cap = torch.cuda.get_device_properties(0), (config.hardware.gpu_gib or 0) - 1  # the context's GiB
        torch.cuda.set_per_process_memory_fraction(min(1.0, cap * memory.GIB / card.total_memory))
        print(f"{card.name}, with torch held to {cap:g} GiB")

    def report(row: Metrics) -> None:
        parts = f"{row['time/rollout']:.1f} s sampling, log-probability gap {row['train/logprob_gap']:.4f}"
        print(f"step {row['step']}: {seconds(row):.1f} s ({parts})")
        if not toy:
            used, held = torch.cuda.max_memory_allocated() / memory.GIB, torch.cuda.max_memory_reserved() / memory.GIB
            print(
                f"  GPU peak: {used:.1f} GiB allocated, {held:.1f} reserved; estimate {need.gpu:.1f} with the context"
            )
        host = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        print(f"  host peak: {host:.1f} GiB; estimate {need.host:.1f}")

    policy = fixed_length_policy(config, folder / "run")
    time_decoding(policy, shown[0][0])
    print(f"training on {GROUP} turns a step, each with {config.policy.max_new_tokens} new tokens")
    product_steps(config, folder / "run", shown, policy, report)


def _give_up(*_: object) -> None:
    raise SystemExit(f"Stopped after {_MOST_SECONDS} s. The figures above hold.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--toy", action="store_true", help="the default when there is no GPU")
    parser.add_argument("overrides", nargs="*", help="such as policy.load_in_4bit=true")
    arguments = parser.parse_args()
    if not (arguments.toy or torch.cuda.is_available()):
        print("torch finds no CUDA GPU, so this runs on the CPU at toy size.", file=sys.stderr)
    cast(TextIOWrapper, sys.stdout).reconfigure(line_buffering=True)
    huggingface_hub.constants.HF_HUB_OFFLINE = True  # on some CPUs, importing bitsandbytes asks the hub for a kernel
    signal.signal(signal.SIGALRM, _give_up)
    signal.alarm(_MOST_SECONDS)
    with tempfile.TemporaryDirectory() as scratch:
        check(Path(scratch), arguments.toy or not torch.cuda.is_available(), arguments.overrides)
