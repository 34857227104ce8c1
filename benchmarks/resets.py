"""What a reset costs on each of your VMs, with a clean-up and after a restore.

python benchmarks/resets.py 'env.task_ids=[notepad-*,explorer-*]'

The arguments are settings of `env=waa`. No run may be using the VMs. Times are medians of the wall time.
"""

import argparse
import asyncio
import time
from collections import defaultdict
from collections.abc import Awaitable, Sequence
from statistics import median

from common import config_of

from waa_rl.envs.base import Desktop
from waa_rl.episode import Task

ROUNDS = 10


async def measure(desktop: Desktop, tasks: Sequence[Task]) -> None:
    seconds: dict[str, list[float]] = defaultdict(list)

    async def timed(name: str, work: Awaitable[object]) -> None:
        started = time.monotonic()
        await work
        seconds[name].append(time.monotonic() - started)

    try:
        await desktop.probe()
        await desktop.reset(tasks[-1])  # The first clean-up then has a window to close.
        for number in range(ROUNDS):
            task = tasks[number % len(tasks)]
            await timed("clean-up and set-up", desktop.reset(task))
            if desktop.has_snapshot:
                await timed("restore", desktop.restore())
                await timed("set-up after a restore", desktop.reset(task))
    finally:
        await desktop.close()
    for name, times in seconds.items():
        print(f"{desktop.name}: {name} {median(times):.1f} s ({min(times):.1f} to {max(times):.1f})")


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings", nargs="*")
    env = config_of("env=waa", "env.templates=shipped", *parser.parse_args().settings).env
    tasks = (await env.tasks()).train
    for desktop in env.desktops():
        await measure(desktop, tasks)


if __name__ == "__main__":
    asyncio.run(main())
