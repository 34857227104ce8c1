"""Plays every MiniWoB++ task at random, and checks that it starts alike every time.

python benchmarks/miniwob_pages.py [TASK ...]
"""

import argparse
import asyncio
import random
from dataclasses import replace

from waa_rl.actions import Action, Click, DoubleClick, Drag, Key, RightClick, Scroll, Type
from waa_rl.envs import Desktop
from waa_rl.envs.miniwob import MiniWobEnv
from waa_rl.episode import Fault, Task


async def play_at_random(desktop: Desktop, task: Task, dice: random.Random, turns: int) -> None:
    width, height = (await desktop.reset(task)).size
    for _ in range(turns):
        x, y, end_x, end_y = (dice.randrange(length) for length in (width, height) * 2)
        actions: list[Action] = [*[Click(x, y)] * 4, DoubleClick(x, y), RightClick(x, y), Drag(x, y, end_x, end_y)]
        await desktop.step(dice.choice([*actions, Scroll(x, y, "down"), Type("ab\n"), Key(("tab",))]))
        if desktop.finished:
            break
    await desktop.score(task, None)


async def first_screens_agree(one: Desktop, other: Desktop, task: Task) -> bool:
    first, second = await asyncio.gather(one.reset(task), other.reset(task))
    return first.digest == second.digest and one.instruction(task) == other.instruction(task)


async def sweep(names: list[str]) -> None:
    env = MiniWobEnv(task_ids=names, browsers=1)
    fresh, kept = env.desktops()[0], replace(env, reload=False).desktops()[0]
    found: dict[str, list[str]] = {"faults": [], "start differently": [], "start differently without a reload": []}
    tasks = env.local_tasks().held_out
    for task in tasks:
        try:
            if not await first_screens_agree(fresh, kept, task):  # both have just loaded it
                found["start differently"].append(task.id)
            await play_at_random(kept, replace(task, seed=1), random.Random(task.id), 6)
            if not await first_screens_agree(fresh, kept, replace(task, seed=2)):
                found["start differently without a reload"].append(task.id)
        except Fault as fault:
            found["faults"].append(f"{task.id} ({fault})")
    await asyncio.gather(fresh.close(), kept.close())
    for title, names in found.items():
        print(f"{len(names)} of {len(tasks)} {title}: {', '.join(names)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tasks", nargs="*", default=["*"])
    asyncio.run(sweep(parser.parse_args().tasks))


if __name__ == "__main__":
    main()
