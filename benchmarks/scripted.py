"""A fixed load for the product's own sampler and trainer: scripted screens, and replies of one length.

An untrained model writes no valid action, so on a live desktop every turn would see the first screen again.
"""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from waa_rl.actions import Click
from waa_rl.backends.standalone import RolloutDaemon, Trainer
from waa_rl.backends.standalone.loop import train
from waa_rl.config.schema import Config
from waa_rl.envs import TaskSet
from waa_rl.envs.pool import Pool
from waa_rl.envs.sim.env import Screen
from waa_rl.envs.sim.families import problem
from waa_rl.episode import Episode, Group, Query, Seed, Task, Turn
from waa_rl.models.prompt_builder import PromptBuilder, Step
from waa_rl.models.source import ModelSource
from waa_rl.policy.agent import LocalAgent
from waa_rl.policy.executor import ModelExecutor
from waa_rl.policy.load import load_policy
from waa_rl.policy.policy import Policy
from waa_rl.rollout.curriculum import Curriculum, Demonstrations
from waa_rl.rollout.successes import SuccessStore
from waa_rl.runs.pending import Pending
from waa_rl.runs.run import Run
from waa_rl.runs.run_directory import Metrics, read_metrics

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
            states[turn, branch] = Query(
                builder.build(instruction, [Step(click, size) for click in past], size), screen
            )
    return [[states[turn, member % count] for turn, count in enumerate(branches)] for member in range(GROUP)]


def history_script(
    builder: PromptBuilder, size: tuple[int, int], branches: Sequence[int], instruction: str = INSTRUCTION
) -> Script:
    """As `script`, for prompts with earlier screens: each turn's prompt continues its own rollout's last."""
    rollouts = []
    for member in range(GROUP):
        states = [member % count for count in branches]
        screens = [Screen(problem("confirm", t * GROUP + state), size).observe() for t, state in enumerate(states)]
        clicks = [Step(Click((1 + state) * size[0] // 10, size[1] // 2), size) for state in states[1:]]
        prompts = [builder.build(instruction, clicks[:turn], size) for turn in range(len(states))]
        rollouts.append(
            [Query(one, screens[t], tuple(screens[t + 1 - len(one.image_sizes) : t])) for t, one in enumerate(prompts)]
        )
    return rollouts


def reward(member: int) -> float:
    """Half succeed, so every row has an advantage and none is skipped."""
    return float(member % 2)


class _Daemon(RolloutDaemon):
    def __init__(self, config: Config, agent: LocalAgent, folder: Path, shown: Script) -> None:
        tasks, pool = TaskSet([Task("confirm", INSTRUCTION)], []), Pool(config.env)
        curriculum = Curriculum(config, pool, SuccessStore(folder, 0), Demonstrations())
        super().__init__(config, tasks, pool, agent, curriculum, Pending(folder, config))
        self._sample, self._shown = agent.sample, shown

    async def run_episode(self, task: Task, seed: Seed, temperature: float) -> Episode:
        member, turns = seed[-2], list[Turn]()
        for query in self._shown[member]:
            reply = await self._sample(query, (*seed, len(turns)), temperature)
            turns.append(Turn(query.observation, query.prompt, reply, Click(0, 0), earlier=query.earlier))
        return Episode(task, tuple(turns), reward(member), "max_steps")


class _Trainer(Trainer):
    def _check_soundness(self, groups: Sequence[Group]) -> None:
        """A run checks its model once, at its first step. That is no part of a step's time."""

    async def update(self, turns: Sequence[Turn], advantages: Sequence[float]) -> Metrics:
        assert all(advantages), "A turn with no advantage would be skipped, and the peers train on all."
        return await super().update(turns, advantages)


def fixed_length_policy(config: Config, folder: Path) -> Policy:
    policy = load_policy(config, folder)
    policy._banned[policy._stop] = True
    return policy


def product_steps(
    config: Config, folder: Path, shown: Script, policy: Policy | None = None, each: Callable[[Metrics], object] = id
) -> list[Metrics]:
    """The metrics of `trainer.steps` steps of one group, also given to `each` at once. A step's caches begin empty."""

    class Reporting(Run):
        def end_step(self, more: Metrics | None = None) -> Metrics:
            row = super().end_step(more)
            if self.step:
                each(row)
            return row

    trainer = replace(config.trainer, tasks_per_step=1, eval_episodes=0, max_staleness=0)
    config = replace(config, trainer=trainer, algo=replace(config.algo, negative_weight=1.0))
    with Reporting(folder, config, ModelSource(config.policy)) as run:
        executor = ModelExecutor(inline=config.env.instant)
        agent = LocalAgent(policy or fixed_length_policy(config, folder), executor, run.record_prompt)
        daemon = _Daemon(config, agent, folder, shown)
        asyncio.run(train(run, daemon, _Trainer(config, agent, lambda step, tasks: ()), daemon))
    rows = read_metrics(folder)
    assert all(row["train/grad_norm"] and row["train/truncated"] == 1 for row in rows), rows
    return rows


def seconds(row: Metrics) -> float:
    return (row["time/rollout"] or 0) + (row["time/update"] or 0)
