"""Measures a reset, a step and the memory of each application of env=linux, while its experts play.

python benchmarks/linux_apps.py [APP ...] [--episodes N]
"""

import argparse
import asyncio
import time
from collections import defaultdict
from collections.abc import Awaitable
from contextlib import suppress
from statistics import median

import psutil

from waa_rl.actions import Done, Fail
from waa_rl.envs.linux import LinuxDesktop, LinuxEnv

Samples = dict[str, list[float]]


def cpu_seconds() -> float:
    """Of this process and all below it, ended or not."""
    total, own = 0.0, psutil.Process()
    for process in own, *own.children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total


def megabytes() -> float:
    total = 0
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            total += process.memory_full_info().pss
    return total / 2**20


async def timed(samples: Samples, name: str, work: Awaitable[object]) -> None:
    cpu, wall = cpu_seconds(), time.monotonic()
    await work
    samples[f"{name} wall"].append(time.monotonic() - wall)
    samples[f"{name} CPU"].append(cpu_seconds() - cpu)


async def measure(app: str, episodes: int) -> Samples:
    env = LinuxEnv(task_ids=[app])
    tasks, desktop = env.local_tasks().train, LinuxDesktop("measured", env)
    samples: Samples = defaultdict(list)
    await desktop.probe()
    for number in range(episodes):
        task = env.variant(tasks[number % len(tasks)], number, held_out=False)
        try:
            await timed(samples, "reset", desktop.reset(task))
            samples["MB"].append(megabytes())
            await timed(samples, "widgets", desktop.widgets())
            while (action := await desktop.expert(task)) and not isinstance(action, Done | Fail):
                await timed(samples, "step", desktop.step(action))
        finally:
            await desktop.close()
    return samples


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("apps", nargs="*", default=list(LinuxEnv().applications))
    parser.add_argument("--episodes", type=int, default=5)
    options = parser.parse_args()
    print("| `app` | Reset s, wall / CPU | Step s, wall / CPU | Memory, MB | `widgets()`, CPU s |\n" + "|---" * 5 + "|")
    for app in options.apps:
        m = {name: median(values) for name, values in asyncio.run(measure(app, options.episodes)).items()}
        reset, step = f"{m['reset wall']:.1f} / {m['reset CPU']:.2f}", f"{m['step wall']:.2f} / {m['step CPU']:.2f}"
        print(f"| `{app}` | {reset} | {step} | {m['MB']:.0f} | {m['widgets CPU']:.2f} |", flush=True)


if __name__ == "__main__":
    main()
