"""Puts the standalone backend together for a mode, and runs it."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import torch

from waa_rl.backends.standalone.loop import train
from waa_rl.backends.standalone.supervised import SupervisedTrainer
from waa_rl.backends.standalone.trainer import Trainer
from waa_rl.config.parse import import_class
from waa_rl.config.schema import Config, HardwareConfig
from waa_rl.data.demonstrations import for_curriculum
from waa_rl.data.examples import ExampleLoader
from waa_rl.data.grounding.collect import labelled_screens
from waa_rl.data.grounding.measure import measure
from waa_rl.data.grounding.questions import Questions
from waa_rl.data.rehearsal import Rehearsal
from waa_rl.data.validation import Examples
from waa_rl.envs import TaskSet
from waa_rl.envs.pool import Pool
from waa_rl.errors import UserError
from waa_rl.policy.agent import LocalAgent
from waa_rl.policy.executor import ModelExecutor
from waa_rl.policy.load import load_policy
from waa_rl.policy.pointer.fit import fit_pointer
from waa_rl.rollout.daemon import RolloutDaemon, daemon_factory
from waa_rl.tracking.checkpoint_files import find_pointer
from waa_rl.tracking.run import Run
from waa_rl.tracking.run_directory import Metrics
from waa_rl.tracking.successes import SuccessStore


async def launch(run: Run, pool: Pool, tasks: TaskSet, stored: Examples | None) -> None:
    """`stored` is what `mode=sft` has read from files."""
    with explaining_memory(run.config.hardware):
        await (_teach(run, pool, tasks, stored) if run.config.mode == "sft" else _reinforce(run, pool, tasks))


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
    shown, rehearsal = for_curriculum(run.config, tasks), Rehearsal(run.config, tasks)
    successes = SuccessStore(run.path, run.config.curriculum.replay_mb * 2**20)
    make_daemon = daemon_factory(run.config, run.path, pool, tasks, shown, successes)
    agent = local_agent(run)
    trainer = trainer_class(run.config, agent)
    trainer.rehearsal = partial(rehearsal.examples, successes)
    return make_daemon(agent), trainer


def local_agent(run: Run) -> LocalAgent:
    """This loads the model, so whatever can fail cheaply comes before it."""
    policy = load_policy(run.config, run.path, run.resume_point)
    return LocalAgent(policy, ModelExecutor(inline=run.config.env.instant), run.record_prompt)


async def _reinforce(run: Run, pool: Pool, tasks: TaskSet) -> None:
    rollouts, trainer = build(run, pool, tasks)
    await train(run, rollouts, trainer, rollouts)


def _brings_pointer(config: Config) -> bool:
    return find_pointer(config.policy.model, config.policy.lora_checkpoint) is not None


async def _teach(run: Run, pool: Pool, tasks: TaskSet, stored: Examples | None) -> None:
    config = run.config
    questions, screens, held_out = None, [], []
    if config.sft.grounding or (config.policy.points and not (run.started or _brings_pointer(config))):
        screens = await labelled_screens(config, run.path, pool, tasks, "train")
    if config.sft.grounding:
        questions = Questions(config, screens).take
        held_out = await labelled_screens(config, run.path, pool, tasks, "held_out")
    make_daemon = daemon_factory(run.config, run.path, pool, tasks)
    agent = local_agent(run)
    if config.policy.points and agent.policy.pointer is None:
        labelled = [(screen.observation, screen.labels) for screen in screens]
        agent.policy.pointer = fit_pointer(agent.policy, labelled, config.grounding, config.seed)
    examples = ExampleLoader(config, tasks.train, pool, stored.taught if stored else [], questions)
    trainer = SupervisedTrainer(config, agent, examples.epochs)

    async def measures() -> Metrics:
        found: Metrics = {}
        if stored and stored.held_out and run.due("validation"):
            scores = await trainer.validate(stored.held_out)
            found |= run.record_validation(scores | {"episodes": stored.held_out_episodes})
        if held_out and run.due("grounding"):
            found |= run.record_grounding(await measure(agent, pool.desktops[0], held_out, config.grounding.questions))
        return found

    await train(run, examples, trainer, make_daemon(agent), measures)
