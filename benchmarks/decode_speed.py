"""What one decoded token costs the host: dispatched operations, reads from the device, and time.

git worktree add ../format-1 58c85a8
python benchmarks/decode_speed.py --against ../format-1

The model is a random Qwen2.5-VL with the 36 layers of the 3B one, in bfloat16, with LoRA. Its layers are so narrow that
the arithmetic costs next to nothing, as on a GPU. Each figure is the difference between a long reply and a short one.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest.mock import patch

from common import config_of
from dispatch import HostReads, Operations
from scripted import fixed_length_policy, script

HERE = Path(__file__).resolve()
TOKENS, ROUNDS, REPEATS = 32, 3, 5
SETTINGS = (
    *("policy=qwen2_5_vl_3b", "policy.max_pixels=50176", "policy.describe_actions=false", "hardware.dtype=bfloat16"),
    "policy.dimensions={parameters:2e6,layers:36,hidden:64,intermediate:128,kv_width:32,vocabulary:512}",
    "hardware.threads=1",
)


def replier(folder: Path, *, stock: bool) -> Callable[[int], object]:
    """Samples one reply of so many tokens."""
    config = config_of(*SETTINGS, f"policy.model={folder}")
    with patch("waa_rl.policy.policy.supported", return_value=not stock):
        policy = fixed_length_policy(config, folder)
    query = script(policy.builder, (256, 192), (1,))[0][0]

    def sample(tokens: int) -> object:
        policy.settings = replace(policy.settings, max_new_tokens=tokens)
        return policy.sample([query], [(0,)], 1.0)

    def generate(tokens: int) -> object:
        return policy.model.generate(**inputs, do_sample=True, top_k=0, min_new_tokens=tokens, max_new_tokens=tokens)

    inputs = policy.runner.encode(query)
    return generate if stock else sample


def costs(reply: Callable[[], object]) -> list[float]:
    seconds = []
    for _ in range(REPEATS):
        started = time.perf_counter()
        reply()
        seconds.append(time.perf_counter() - started)
    with HostReads() as reads, Operations() as operations:
        reply()
    return [len(operations.calls), reads.count, 1000 * min(seconds)]


def measure(folder: Path, *, stock: bool) -> list[float]:
    reply = replier(folder, stock=stock)
    short, long = (costs(partial(reply, tokens)) for tokens in (2, 2 + TOKENS))
    return [(more - less) / TOKENS for less, more in zip(short, long, strict=True)]


def measure_in(checkout: Path, *arguments: str) -> list[float]:
    """This file, on the product and the helpers of `checkout`."""
    path = os.pathsep.join(map(str, (checkout, checkout / "benchmarks", HERE.parent)))
    command = [sys.executable, "-P", str(HERE), *arguments]
    said = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": path})
    return list(json.loads(said.splitlines()[-1]))


def compare(folder: Path, against: Path | None) -> None:
    from gpu_check import save_random_model  # here, as another checkout's may not import

    save_random_model(config_of(*SETTINGS), folder)
    own, model = HERE.parents[1], ("--model", str(folder))
    entries = {
        "this checkout": partial(measure_in, own, *model),
        "generate": partial(measure_in, own, *model, "--stock"),
    }
    if against:
        entries[str(against)] = partial(measure_in, against.resolve(), *model)
    rounds = [[entry() for entry in entries.values()] for _ in range(ROUNDS)]  # in turn, so that drift hits all alike
    print(f"{'a token':<20} {'operations':>10} {'host reads':>10} {'ms':>6}")
    for name, *results in zip(entries, *rounds, strict=True):
        operations, reads, milliseconds = map(statistics.median, zip(*results, strict=True))
        print(f"{name:<20} {operations:10.0f} {reads:10.2f} {milliseconds:6.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--against", type=Path, help="a checkout of another commit, to measure as well")
    parser.add_argument("--model", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--stock", action="store_true", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.against and not (given.against / "benchmarks" / "scripted.py").exists():
        parser.error(f"{given.against} is not a checkout of waa_rl. Make one with git worktree add.")
    if given.model:
        print(json.dumps(measure(given.model, stock=given.stock)))
    else:
        with tempfile.TemporaryDirectory() as scratch:
            compare(Path(scratch), given.against)
