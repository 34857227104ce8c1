"""The run that RL and supervised training share: evaluate, step, log, checkpoint, resume."""

import asyncio
import logging
import math
from abc import ABC, abstractmethod
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch

from waa_rl.backends.standalone.checkpoints import load_checkpoint, save_checkpoint
from waa_rl.backends.standalone.daemon import RolloutDaemon
from waa_rl.errors import UserError
from waa_rl.files import write_atomic
from waa_rl.policy.policy import Policy
from waa_rl.signals import cancel_on_signal
from waa_rl.tracking.console import progress
from waa_rl.tracking.recorder import Recorder
from waa_rl.tracking.run_directory import Metrics, RunDirectory
from waa_rl.tracking.state import State
from waa_rl.tracking.wandb_log import WandbLog

log = logging.getLogger(__name__)


class Loop(ABC):
    def __init__(self, daemon: RolloutDaemon, policy: Policy, directory: RunDirectory, checkpoint: Path | None) -> None:
        self.config = config = daemon.config
        self.policy = policy
        self.state = State()
        self.daemon = daemon
        self._directory = directory
        self._optimizer = torch.optim.AdamW(policy.trainable().values(), config.trainer.lr, weight_decay=0)
        self._reference: dict[str, torch.Tensor] = {}
        self._saved_step = -1
        if checkpoint:
            self.state, self._reference = load_checkpoint(checkpoint, policy, self._optimizer)
            self._saved_step = policy.version = self.state.step
            log.info("Resuming from %s.", checkpoint)
        elif config.algo.kl_coef and config.mode != "sft":
            self._reference = {name: weight.detach().clone() for name, weight in policy.trainable().items()}
        self._recorder = Recorder(config, directory.path, self._saved_step)

    @abstractmethod
    async def _step(self) -> None:
        """Learn from one batch, and end with `_advance`."""

    def _advance(self, row: Metrics) -> None:
        self.state.step = self.policy.version = self.state.step + 1
        self.state.row = {"step": self.state.step} | row

    def _optimise(self) -> Metrics:
        """Apply the accumulated gradients."""
        trainer = self.config.trainer
        # The schedule ignores trainer.steps, so a run that is extended equals one that was long from the start.
        lr = trainer.lr / (1 + self.state.step / trainer.lr_half_life) if trainer.lr_half_life else trainer.lr
        norm = float(torch.nn.utils.clip_grad_norm_(self.policy.trainable().values(), trainer.max_grad_norm))
        if not math.isfinite(norm):
            raise UserError(
                f"The gradient of step {self.state.step + 1} is {norm}. Start again with a lower trainer.lr."
            )
        self._optimizer.param_groups[0]["lr"] = lr
        self._optimizer.step()
        self._optimizer.zero_grad()
        return {"train/grad_norm": norm, "train/lr": lr}

    async def run(self) -> None:
        steps, state = self.config.trainer.steps, self.state
        logged = self._directory.rewind_metrics(state.step)
        with ExitStack() as stack:
            stack.enter_context(cancel_on_signal())
            wandb = stack.enter_context(WandbLog(self.config, self._directory.path))
            if self._saved_step < 0:
                state.eval_before = (await self._evaluate()).get("eval/success")
                wandb.log({"step": 0, "eval/success": state.eval_before})
                self._save()
            elif state.step and (not logged or logged[-1]["step"] != state.step):
                await self._finish_step(wandb)
            elif state.step == steps and "eval/success" not in logged[-1]:  # shortened to end where it stands
                self._directory.rewind_metrics(steps - 1)
                await self._finish_step(wandb)
            show = stack.enter_context(progress("step", steps, state.step))
            try:
                while state.step < steps:
                    self._start_afresh()
                    await self._step()
                    if state.step % self.config.trainer.save_every == 0 or state.step == steps:
                        await self.daemon.sampler.model.aside(self._save)
                    await self._finish_step(wandb)
                    show(state.step, self._note())
                    await asyncio.sleep(0)  # where a signal takes effect if the step never waited
            except (asyncio.CancelledError, UserError):
                self._save()  # both arise between updates, so the weights are those of a whole step
                raise
        self._summarise(eval_after=self._directory.metrics()[-1].get("eval/success"))

    def _note(self) -> str:
        success, loss = self.state.row.get("train/success"), self.state.row.get("train/loss")
        return f"success {success:.2f}" if success is not None else f"loss {loss:.3f}" if loss else ""

    def _start_afresh(self) -> None:
        # Cached features differ in their last bits with the batch that made them, and a resumed run has none.
        if self.config.env.instant:
            self.policy.runner.forget()

    async def _finish_step(self, wandb: WandbLog) -> None:
        """Evaluate if that is due, and write the step's row. A checkpoint holds enough to redo this."""
        trainer, step = self.config.trainer, self.state.step
        due = step == trainer.steps or (trainer.eval_every and step % trainer.eval_every == 0)
        row = self.state.row | (await self._evaluate() if due else {})
        self._directory.append_metrics(row)
        wandb.log(row)
        self._summarise(eval_after=None)
        if self.daemon.first_query and not (path := self._directory.path / "prompt.txt").exists():
            write_atomic(path, self.policy.runner.text(self.daemon.first_query.prompt))

    async def _evaluate(self) -> Metrics:
        if not (self.config.trainer.eval_episodes and self.daemon.tasks.held_out):
            return {}
        self._start_afresh()
        return self._recorder.evaluation(self.state.step, await self.daemon.evaluate(self.daemon.tasks.held_out))

    def _summarise(self, **more: Any) -> None:
        self._directory.write_summary(**self.state.summary(), checkpoint=f"checkpoints/step_{self._saved_step}", **more)

    def _save(self) -> None:
        if self._saved_step != self.state.step:
            keep = self.config.trainer.keep_checkpoints
            save_checkpoint(self._directory.path, self.state, self.policy, self._optimizer, self._reference, keep)
            self._saved_step = self.state.step
            self._summarise(eval_after=None)
