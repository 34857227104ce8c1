"""Real training steps on a random model of Qwen2.5-VL-3B's size, under a 24 GB cap. It downloads nothing.

python benchmarks/gpu_check.py          on CUDA; needs 8 GB of disk for a moment
python benchmarks/gpu_check.py --toy    the same code on a CPU, at toy size

Each step is a group of 8 rollouts of 3 turns, with no two screens alike and every reply of the longest length.
"""

import argparse
import gc
import resource
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers
from common import config_of
from scripted import GROUP, product_steps, script, seconds

from waa_rl.config import memory
from waa_rl.config.schema import Config
from waa_rl.policy.tiny.model import new_processor, token_settings

_TOY = (
    "policy.dimensions={parameters:2e5,layers:2,hidden:64,intermediate:128,kv_width:32,vocabulary:512}",
    *("policy.max_pixels=50176", "policy.max_new_tokens=16", "hardware.gpus=0", "hardware.host_gib=null"),
)


def save_random_model(config: Config, folder: Path) -> int:
    """With the dimensions of `config` and a byte-level tokenizer. Returns its number of parameters."""
    size, tiny, toy = config.policy.dimensions, new_processor(), not config.hardware.gpus
    head = 32 if toy else 128
    text = {
        "vocab_size": size.vocabulary,
        "hidden_size": size.hidden,
        "intermediate_size": size.intermediate,
        "num_hidden_layers": size.layers,
        "num_attention_heads": size.hidden // head,
        "num_key_value_heads": size.kv_width // head,
        "rope_parameters": {
            "rope_type": "default",
            "rope_theta": 1e6,
            "mrope_section": [head // 8, *[3 * head // 16] * 2],
        },
        "bos_token_id": None,
        "eos_token_id": tiny.tokenizer.eos_token_id,
    }
    vision: dict[str, Any] = {"depth": 32, "hidden_size": 1280, "intermediate_size": 3420, "num_heads": 16}
    if toy:
        vision = {"depth": 2, "hidden_size": 32, "intermediate_size": 64, "num_heads": 2, "fullatt_block_indexes": [1]}
    whole = transformers.Qwen2_5_VLConfig(
        text_config=text,
        vision_config=vision | {"out_hidden_size": size.hidden},
        tie_word_embeddings=True,
        **token_settings(tiny),
    )
    with torch.device("cpu" if toy else "cuda"):
        model = transformers.AutoModelForImageTextToText.from_config(whole, dtype=torch.bfloat16)
    transformers.logging.disable_progress_bar()
    model.save_pretrained(folder)
    parts = transformers.Qwen2VLImageProcessor(patch_size=14), tiny.tokenizer, tiny.video_processor
    transformers.Qwen2_5_VLProcessor(*parts, tiny.chat_template).save_pretrained(folder)
    return int(model.num_parameters())


def check(folder: Path, toy: bool, overrides: list[str]) -> None:
    model = f"policy.model={folder / 'model'}"
    settings = "env=sim", "env.width=1920", "env.height=1080", "trainer.steps=3", "wandb.mode=disabled"
    real = config_of("hardware=g5_xlarge", *(_TOY if toy else ()), *overrides)
    # A byte is a token here, so the instruction stands in for all the text of a real prompt at its longest.
    bytewise = "policy.describe_actions=false", "policy.history=0"
    config = config_of("hardware=g5_xlarge", *settings, *bytewise, model, *(_TOY if toy else ()), *overrides)
    text = 100 if toy else memory.prompt_tokens(real) - real.policy.max_pixels // real.policy.pixel_multiple**2
    shown = script(config.policy.prompt_builder(), (1920, 1080), (GROUP,) * 3, "x" * text)
    parameters, need = save_random_model(config, folder / "model"), memory.estimate(real)
    if not toy:
        gc.collect()
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
        card, cap = torch.cuda.get_device_properties(0), (config.hardware.gpu_gib or 0) - 1  # the context's GiB
        torch.cuda.set_per_process_memory_fraction(min(1.0, cap * memory.GIB / card.total_memory))
        print(f"{card.name}, with torch held to {cap:g} GiB")
    print(
        f"{parameters / 1e6:,.1f}M parameters; {3 * GROUP} turns a step, of {config.policy.max_new_tokens} new tokens"
    )
    for row in product_steps(config, folder / "run", shown):
        parts = f"{row['time/rollout']:.1f} s sampling, log-probability gap {row['train/logprob_gap']:.4f}"
        print(f"step {row['step']}: {seconds(row):.1f} s ({parts})")
    if not toy:
        used, held = (peak() / memory.GIB for peak in (torch.cuda.max_memory_allocated, torch.cuda.max_memory_reserved))
        print(f"GPU peak: {used:.1f} GiB allocated, {held:.1f} reserved; estimate {need.gpu:.1f} with the context")
    print(f"host peak: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.1f} GiB; estimate {need.host:.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--toy", action="store_true", help="the default when there is no GPU")
    parser.add_argument("overrides", nargs="*", help="such as policy.load_in_4bit=true")
    arguments = parser.parse_args()
    if not (arguments.toy or torch.cuda.is_available()):
        print("torch finds no CUDA GPU, so this runs on the CPU at toy size.", file=sys.stderr)
    with tempfile.TemporaryDirectory() as scratch:
        check(Path(scratch), arguments.toy or not torch.cuda.is_available(), arguments.overrides)
