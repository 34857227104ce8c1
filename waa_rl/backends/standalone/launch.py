"""Puts the standalone backend together for a mode, and runs it."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import torch

from waa_rl.backends.standalone.loop import train
from waa_rl.backends.standalone.supervised import SupervisedTrainer
from waa_rl.backends.standalone.trainer import Trainer
from waa_rl.config.parse import import_class
from waa_rl.config.schema import EXPERT, HardwareConfig
from waa_rl.data.demonstrations import by_instruction, read_demonstrations
from waa_rl.data.examples import ExampleLoader
from waa_rl.data.grounding.collect import labelled_screens
from waa_rl.data.grounding.measure import measure
from waa_rl.data.grounding.questions import Questions
from waa_rl.envs import TaskSet
from waa_rl.envs.pool import Pool
from waa_rl.errors import UserError
from waa_rl.policy.agent import LocalAgent
from waa_rl.policy.executor import ModelExecutor
from waa_rl.policy.load import load_policy
from waa_rl.rollout.daemon import RolloutDaemon, daemon_factory
from waa_rl.tracking.run import Run


async def launch(run: Run, pool: Pool, tasks: TaskSet) -> None:
    with explaining_memory(run.config.hardware):
        await (_teach if run.config.mode == "sft" else _reinforce)(run, pool, tasks)


@contextmanager
def explaining_memory(hardware: HardwareConfig) -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise UserError(
            f"The GPU ran out of memory ({'. '.join(str(error).split('. ')[1:3])}). Lower "
            f"hardware.micro_batch_tokens={hardware.micro_batch_tokens} and hardware.sample_batch_tokens="
            f"{hardware.sample_batch_tokens}, and resume. Or start anew with a lower policy.max_pixels, or with "
            "policy.load_in_4bit=true."
        ) from error


def build(run: Run, pool: Pool, tasks: TaskSet) -> tuple[RolloutDaemon, Trainer]:
    """The two halves of RL."""
    path = run.config.backend.trainer_cls
    trainer_class: type[Trainer] = import_class("backend.trainer_cls", path, Trainer) if path else Trainer
    shown = by_instruction(run.config.curriculum.demonstrations, tasks)
    make_daemon = daemon_factory(run.config, run.path, pool, tasks, shown)
    agent = local_agent(run)
    return make_daemon(agent), trainer_class(run.config, agent)


def local_agent(run: Run) -> LocalAgent:
    """This loads the model, so whatever can fail cheaply comes before it."""
    policy = load_policy(run.config, run.path, run.resume_point)
    return LocalAgent(policy, ModelExecutor(inline=run.config.env.instant), run.record_prompt)


async def _reinforce(run: Run, pool: Pool, tasks: TaskSet) -> None:
    rollouts, trainer = build(run, pool, tasks)
    await train(run, rollouts, trainer, rollouts)


async def _teach(run: Run, pool: Pool, tasks: TaskSet) -> None:
    config = run.config
    from_files = config.sft.turns and config.sft.data != EXPERT
    stored = read_demonstrations("sft.data", config.sft.data, tasks) if from_files else []
    questions, held_out = None, []
    if config.sft.grounding:
        questions = Questions(config, await labelled_screens(config, run.path, pool, tasks, "train")).take
        held_out = await labelled_screens(config, run.path, pool, tasks, "held_out")
    make_daemon = daemon_factory(run.config, run.path, pool, tasks, {})
    agent = local_agent(run)
    examples = ExampleLoader(config, tasks.train, pool, stored, questions)
    grounding = partial(measure, agent, pool.desktops[0], held_out, config.grounding.questions) if held_out else None
    await train(run, examples, SupervisedTrainer(config, agent), make_daemon(agent), grounding)
