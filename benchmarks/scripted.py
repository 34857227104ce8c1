"""A fixed load for the product's own sampler and trainer: scripted screens, and replies of one length.

An untrained model writes no valid action, so on a live desktop every turn would see the first screen again.
"""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from waa_rl.actions import Click
from waa_rl.actions.prompt import PromptBuilder
from waa_rl.backends.standalone import RolloutDaemon, Trainer
from waa_rl.config.schema import Config
from waa_rl.envs import TaskSet
from waa_rl.envs.pool import Pool
from waa_rl.envs.sim.env import Screen
from waa_rl.envs.sim.families import problem
from waa_rl.episode import Episode, Task, Turn
from waa_rl.policy.load import load_policy
from waa_rl.policy.policy import Policy, Seed
from waa_rl.policy.runner import Query
from waa_rl.tracking.run_directory import Metrics, RunDirectory

GROUP = 8
INSTRUCTION = "Open Mail, press Send, answer Yes"
Script = list[list[Query]]
"""What each rollout is shown at each turn."""


def script(
    builder: PromptBuilder, size: tuple[int, int], branches: Sequence[int], instruction: str = INSTRUCTION
) -> Script:
    """At turn t the rollouts are in `branches[t]` states, each with a screen and a last action of its own."""
    states = {}
    for turn, count in enumerate(branches):
        for branch in range(count):
            past = [Click((1 + branch) * size[0] // 10, (1 + earlier) * size[1] // 10) for earlier in range(turn)]
            screen = Screen(problem("confirm", turn * GROUP + branch), size).observe()
            states[turn, branch] = Query(builder.build(instruction, past, size), screen)
    return [[states[turn, member % count] for turn, count in enumerate(branches)] for member in range(GROUP)]


def reward(member: int) -> float:
    """Half succeed, so every row has an advantage and none is skipped."""
    return float(member % 2)


class _Daemon(RolloutDaemon):
    shown: Script

    async def run_episode(self, task: Task, seed: Seed, temperature: float) -> Episode:
        member, turns = seed[-2], list[Turn]()
        for query in self.shown[member]:
            reply = await self.sampler.sample(query, (*seed, len(turns)), temperature)
            turns.append(Turn(query.observation, query.prompt, reply, Click(0, 0)))
        return Episode(task, tuple(turns), reward(member), "max_steps")


def fixed_length_policy(config: Config, folder: Path) -> Policy:
    policy = load_policy(config, folder)
    policy._banned[policy._stop] = True
    return policy


def product_steps(config: Config, folder: Path, shown: Script) -> list[Metrics]:
    """The metrics of `trainer.steps` steps of one group. Each begins with an empty feature cache."""
    config = replace(config, trainer=replace(config.trainer, tasks_per_step=1, eval_episodes=0, max_staleness=0))
    with RunDirectory(folder, config) as directory:
        policy = fixed_length_policy(config, folder)
        daemon = _Daemon(config, TaskSet([Task("confirm", INSTRUCTION)], []), Pool(config.env), policy)
        daemon.shown = shown
        asyncio.run(Trainer(daemon, policy, directory, None).run())
        rows = directory.metrics()
    assert all(row["train/grad_norm"] and row["train/truncated"] == 1 for row in rows), rows
    return rows


def seconds(row: Metrics) -> float:
    return (row["time/rollout"] or 0) + (row["time/update"] or 0)
