"""Puts the standalone backend together for a mode, runs it, and says what came of it."""

from pathlib import Path

from waa_rl.backends.standalone.daemon import RolloutDaemon
from waa_rl.backends.standalone.demonstrations import Demonstrations
from waa_rl.backends.standalone.evaluation import evaluate
from waa_rl.backends.standalone.loop import Loop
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
from waa_rl.tracking.episodes import EpisodeStore
from waa_rl.tracking.run_directory import RunDirectory
from waa_rl.tracking.wandb_log import WandbLog


def _daemon_class(config: Config) -> type[RolloutDaemon]:
    path = config.backend.daemon_cls
    return import_class("backend.daemon_cls", path, RolloutDaemon) if path else RolloutDaemon


def _resume_point(run: Path) -> Path | None:
    checkpoint, damaged = checkpoint_files.newest_whole(run) or (None, [])
    for folder in damaged:
        checkpoint_files.set_aside(folder)
    return checkpoint


def build_trainer(config: Config, directory: RunDirectory, pool: Pool, tasks: TaskSet) -> Trainer:
    path, daemon_class = config.backend.trainer_cls, _daemon_class(config)
    trainer_class: type[Trainer] = import_class("backend.trainer_cls", path, Trainer) if path else Trainer
    checkpoint = _resume_point(directory.path)
    policy = load_policy(config, directory.path, checkpoint)
    return trainer_class(daemon_class(config, tasks, pool, policy), policy, directory, checkpoint)


def _build_supervised(config: Config, directory: RunDirectory, pool: Pool, tasks: TaskSet) -> Loop:
    demonstrations, daemon_class = Demonstrations(config, tasks.train, tasks.held_out), _daemon_class(config)
    checkpoint = _resume_point(directory.path)
    policy = load_policy(config, directory.path, checkpoint)
    trainer = SupervisedTrainer(daemon_class(config, tasks, pool, policy), policy, directory, checkpoint)
    trainer.demonstrations = demonstrations
    return trainer


async def launch(config: Config, directory: RunDirectory, pool: Pool, tasks: TaskSet) -> float | None:
    if config.mode == "eval":
        return await _evaluate(config, directory, pool, tasks)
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
    store = EpisodeStore(directory.path / "episodes", config.record.max_mb * 2**20, last_step=0)
    result = await evaluate(daemon, directory, store, step=0)
    say(scores.table(result))
    if result["success"] is None:
        raise UserError(f"No episode could be scored. The faults are in {directory.path / 'episodes'}.")
    directory.write_summary(episodes=result["episodes"], eval_after=result["success"])
    with WandbLog(config, directory.path) as wandb:
        wandb.log({"step": 0, "eval/success": result["success"]})
    which = "Held-out success" if tasks.held_out else "Success on env.task_ids (none is held out)"
    say(f"{which}: {result['success']:.2f}. Details: {directory.path / 'eval.json'}", "bold")
    return float(result["success"])
