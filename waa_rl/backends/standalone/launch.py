"""Puts the standalone backend together for a mode, runs it, and says what came of it."""

import torch

from waa_rl.backends.standalone.daemon import RolloutDaemon
from waa_rl.backends.standalone.lessons import Lessons
from waa_rl.backends.standalone.loop import Loop
from waa_rl.backends.standalone.replay import by_instruction
from waa_rl.backends.standalone.supervised import SupervisedTrainer
from waa_rl.backends.standalone.trainer import Trainer
from waa_rl.config.parse import import_class
from waa_rl.config.schema import Config
from waa_rl.envs import TaskSet
from waa_rl.envs.pool import Pool
from waa_rl.errors import UserError
from waa_rl.files import read_json
from waa_rl.policy.load import load_policy
from waa_rl.tracking import checkpoint_files, scores
from waa_rl.tracking.console import say
from waa_rl.tracking.recorder import Recorder
from waa_rl.tracking.run_directory import RunDirectory
from waa_rl.tracking.wandb_log import WandbLog


def _daemon_class(config: Config) -> type[RolloutDaemon]:
    path = config.backend.daemon_cls
    return import_class("backend.daemon_cls", path, RolloutDaemon) if path else RolloutDaemon


def build_trainer(config: Config, directory: RunDirectory, pool: Pool, tasks: TaskSet) -> Trainer:
    path, daemon_class = config.backend.trainer_cls, _daemon_class(config)
    trainer_class: type[Trainer] = import_class("backend.trainer_cls", path, Trainer) if path else Trainer
    demonstrations = by_instruction(config, tasks)  # a mistake in them is found before the model loads
    checkpoint = checkpoint_files.resume_point(directory.path)
    policy = load_policy(config, directory.path, checkpoint)
    trainer = trainer_class(daemon_class(config, tasks, pool, policy), policy, directory, checkpoint)
    trainer.demonstrations = demonstrations
    return trainer


def _build_supervised(config: Config, directory: RunDirectory, pool: Pool, tasks: TaskSet) -> Loop:
    lessons, daemon_class = Lessons(config, tasks, pool), _daemon_class(config)
    checkpoint = checkpoint_files.resume_point(directory.path)
    policy = load_policy(config, directory.path, checkpoint)
    trainer = SupervisedTrainer(daemon_class(config, tasks, pool, policy), policy, directory, checkpoint)
    trainer.lessons = lessons
    return trainer


async def launch(config: Config, directory: RunDirectory, pool: Pool, tasks: TaskSet) -> float | None:
    try:
        return await (_evaluate if config.mode == "eval" else _train)(config, directory, pool, tasks)
    except torch.OutOfMemoryError as error:
        hardware = config.hardware
        raise UserError(
            f"The GPU ran out of memory ({'. '.join(str(error).split('. ')[1:3])}). Lower "
            f"hardware.micro_batch_tokens={hardware.micro_batch_tokens} and hardware.sample_batch_tokens="
            f"{hardware.sample_batch_tokens}, and resume. Or start anew with a lower policy.max_pixels, or with "
            "policy.load_in_4bit=true."
        ) from error


async def _train(config: Config, directory: RunDirectory, pool: Pool, tasks: TaskSet) -> float | None:
    loop = (_build_supervised if config.mode == "sft" else build_trainer)(config, directory, pool, tasks)
    await loop.run()
    state, after = loop.state, directory.metrics()[-1].get("eval/success")
    won, played = (sum(counts[column] for counts in state.trained.values()) for column in (0, 1))
    if after is not None:
        say(scores.table(read_json(directory.path / "eval.json")))
    if config.mode == "train":
        faults = ", ".join(f"{count} {cause}" for cause, count in sorted(state.faults.items())) or "none"
        say(f"Training tasks: {won} of {played} episodes succeeded in {state.step} steps. Faults: {faults}.")
    if after is not None and state.eval_before is not None:
        say(f"Held-out success: {state.eval_before:.2f} before, {after:.2f} after.", "bold")
    say(f"{'Model' if config.sft.full else 'Adapter'}: {checkpoint_files.checkpoints(directory.path)[-1]}")
    say(f"Run directory: {directory.path}")
    return after


async def _evaluate(config: Config, directory: RunDirectory, pool: Pool, tasks: TaskSet) -> float:
    daemon = _daemon_class(config)(config, tasks, pool, load_policy(config, directory.path))
    groups = await daemon.evaluate(tasks.held_out or tasks.train)
    Recorder(config, directory.path, last_step=0).evaluation(0, groups, held_out=bool(tasks.held_out))
    result = scores.tally(groups)
    say(scores.table(result))
    if result["success"] is None:
        raise UserError(f"No episode could be scored. The faults are in {directory.path / 'episodes'}.")
    directory.write_summary(episodes=result["episodes"], eval_after=result["success"])
    with WandbLog(config, directory.path) as wandb:
        wandb.log({"step": 0, "eval/success": result["success"]})
    which = "Held-out success" if tasks.held_out else "Success on env.task_ids (none is held out)"
    say(f"{which}: {result['success']:.2f}. Details: {directory.path / 'eval.json'}", "bold")
    return float(result["success"])
