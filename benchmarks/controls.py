"""What it costs to show a VM clean after a task has paid there: control episodes, or restores.

python benchmarks/controls.py

A scripted agent succeeds at a set rate. Each row has a VM of `mode=serve` to itself, and all rows run at once.
Controls are counted in the server's own log. Counts and seconds are for one episode.
"""

import argparse
import asyncio
import os
import random
import tempfile
import time
from collections import Counter
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Literal

from common import config_of, lines, serving

from waa_rl.actions import Action, Done, Move
from waa_rl.agents import Agent, Context
from waa_rl.envs.pool import Pool
from waa_rl.envs.sim.env import Screen
from waa_rl.envs.sim.families import problem
from waa_rl.envs.waa import WaaEnv
from waa_rl.episode import Task, Turn
from waa_rl.rollout.play import play

TASKS, GROUP, TURNS = "[press-1,press-2]", 8, 10
LATENCY, RESTORE_SECONDS = 0.6, 10
RATES = 0.0, 0.25, 0.5, 1.0
RESTORE_WHEN: tuple[Literal["needed", "paid"], ...] = "needed", "paid"


class Scripted(Agent):
    """Moves the pointer about, does the task in its last turns if it is to succeed, and says that it is done."""

    def __init__(self, task: Task, *, succeeds: bool) -> None:
        family, _, layout = task.id.partition("-")
        screen, work = Screen(problem(family, int(layout)), (128, 128)), []
        for action in screen.expert() if succeeds else ():
            screen.apply(action)
            work += [] if isinstance(action, Done) else [action]
        self._plan: list[Action] = [*(Move(10 * turn + 10, 64) for turn in range(TURNS - len(work) - 1)), *work, Done()]

    async def act(self, context: Context) -> Turn:
        return Turn.scripted(context.observation, self._plan[len(context.turns)], "script")


async def measure(env: WaaEnv, rate: float, episodes: int) -> tuple[float, float]:
    """The seconds of the episodes themselves, and of everything."""
    successes, own = random.Random(0).sample(range(episodes), round(rate * episodes)), 0.0
    tasks, started = (await env.tasks()).train, time.monotonic()
    async with Pool(env) as pool:
        for number in range(episodes):
            task = tasks[number // GROUP % len(tasks)]
            episode = await play(Scripted(task, succeeds=number in successes), task, pool)
            assert episode.success == (number in successes) and len(episode.turns) == TURNS, episode
            own += episode.seconds
    return own, time.monotonic() - started


async def compare(folder: Path, episodes: int) -> None:
    rows, work = list(product(RESTORE_WHEN, RATES)), []
    with serving(folder, f"serve.latency={LATENCY}", vms=len(rows)) as where:
        base = config_of("env=waa", where, f"env.task_ids={TASKS}", "env.eval_task_ids=[]", "env.stuck_after=0").env
        assert isinstance(base, WaaEnv)
        for vm, (when, rate) in enumerate(rows):
            command = f"echo {vm} >>'{folder}/restores'; sleep {RESTORE_SECONDS}"
            env = replace(base, vms=[base.vms[vm]], restore_when=when, restore_command=command)
            work.append(measure(env, rate, episodes))
        seconds = await asyncio.gather(*work)
    events = Counter((event["vm"], event["event"]) for event in lines(folder / "serve.jsonl"))
    restores = Counter(map(int, (folder / "restores").read_text().split()))
    print("| restore_when | Success | Controls | Restores | Episode, s | Extra, s | Share of VM time |")
    print("|---" * 7 + "|")
    for vm, ((when, rate), (own, whole)) in enumerate(zip(rows, seconds, strict=True)):
        each = " | ".join(f"{count / episodes:.2f}" for count in (events[vm, "score"] - episodes, restores[vm]))
        times = f"{own / episodes:.1f} | {(whole - own) / episodes:.2f} | {1 - own / whole:.1%}"
        print(f"| {when} | {rate:.0%} | {each} | {times} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--episodes", type=int, default=32, help="for each row")
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["WAA_RL_LEASES"] = f"{scratch}/leases"  # so that no VM has a history
        asyncio.run(compare(Path(scratch), parser.parse_args().episodes))


if __name__ == "__main__":
    main()
