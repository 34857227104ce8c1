"""VAGEN's trainer, keeping our run directory. Its `fit` runs the loop, and calls the methods below."""

import logging
import math
import time
import uuid
from collections.abc import Sequence
from contextlib import suppress
from numbers import Real
from statistics import fmean
from typing import Any
from unittest.mock import patch

import numpy as np
import ray
from torch.utils.data import DataLoader, Subset
from vagen.ray_trainer import RayPPOTrainer
from verl import DataProto
from verl.protocol import pad_dataproto_to_divisor
from verl.utils.tracking import Tracking

from waa_rl.backends.verl.engine import job
from waa_rl.backends.verl.engine.adapters import Base
from waa_rl.backends.verl.engine.checkpoints import load_checkpoint, save_checkpoint
from waa_rl.backends.verl.engine.estimators import compared_rows
from waa_rl.backends.verl.engine.rollouts import Rollouts
from waa_rl.backends.verl.lora import lora_settings
from waa_rl.episode import Group
from waa_rl.errors import UserError
from waa_rl.tracking.checkpoint_files import checkpoints
from waa_rl.tracking.diagnosis import mean, rollout_metrics
from waa_rl.tracking.recorder import Recorder
from waa_rl.tracking.run_directory import Metrics, RunDirectory
from waa_rl.tracking.state import State
from waa_rl.tracking.wandb_log import WandbLog

log = logging.getLogger(__name__)


class Trainer(RayPPOTrainer):
    """Subclass it, override `metrics`, `update` or a method of VAGEN's, and name it in `backend.trainer_cls`.

    `config` is verl's config, and `settings` is ours.
    """

    train_dataloader: Any

    def metrics(self, groups: Sequence[Group]) -> Metrics:
        """What to log about the groups of one update."""
        return rollout_metrics(groups)

    def update(self, batch: Any) -> dict[str, Any]:
        """Learn from a DataProto with one row for each compared turn. Returns verl's metrics."""
        tokens, half_life = int(batch.batch["response_mask"].sum()), self.settings.trainer.lr_half_life
        if not self.config.actor_rollout_ref.actor.use_kl_loss:
            batch = batch.select_idxs(batch.batch["advantages"].any(-1).nonzero()[:, 0].tolist())
        if not len(batch):  # Adam's momentum would move the weights even so
            return {}
        ranks, step = self.actor_rollout_wg.world_size, self.state.step
        batch, padding = pad_dataproto_to_divisor(batch, ranks)
        batch.batch["response_mask"][len(batch) - padding :] = 0
        batch.batch.pop("rollout_log_probs", None)  # verl's statistics on them refuse a masked row
        passes = math.ceil(len(batch) / ranks / self.config.actor_rollout_ref.actor.ppo_micro_batch_size_per_gpu)
        # verl divides the summed loss by the first three. Scaling its terms makes it a mean over the step's tokens.
        scale = ranks * passes * batch.batch["responses"].shape[1] / tokens
        batch.batch["advantages"] = batch.batch["advantages"] * scale
        decay = 1 / (1 + step / (half_life or math.inf))
        batch.meta_info |= {"passes": passes, "scale": scale, "step": step, "lr_factor": decay}
        return dict(self._update_actor(batch).meta_info["metrics"])

    def init_workers(self) -> None:
        self._job = job.enter(self.config.waa_rl.run)
        self.settings = self._job.config
        with patch("vagen.agent_loop.agent_loop_no_concat.AgentLoopManager", Rollouts):
            super().init_workers()
        self._rollouts: Rollouts = self.async_rollout_manager
        self._update_actor, self.actor_rollout_wg.update_actor = self.actor_rollout_wg.update_actor, self._learn

    def fit(self) -> None:
        self.state, self._saved_step = State(), -1
        self._scores: Metrics = {}
        self._directory = RunDirectory(self._job.layout.run, self.settings)
        self._base = Base(self.config.actor_rollout_ref.model.path, self.settings.policy)
        tracked = Tracking.log

        def track(tracking: Any, data: dict[str, Any], step: int) -> None:
            tracked(tracking, data, step)
            self._finish_step(data)
            self._check_can_go_on()

        with WandbLog(self.settings, self._directory.path) as self._wandb, patch.object(Tracking, "log", track):
            try:
                self._tasks = ray.get(self._rollouts.worker.tasks.remote())
                super().fit()
            except (job.Stopped, UserError):
                if self._saved_step >= 0:  # both arise between updates, so the weights are those of a whole step
                    self._save_checkpoint()
                raise
            finally:
                with suppress(ray.exceptions.RayError):
                    ray.get(self._rollouts.worker.close.remote(), timeout=30)
        self._summarise(self._directory.metrics()[-1].get("eval/success"))

    def _load_checkpoint(self) -> None:
        """The start of a run, or its resumption."""
        run, trainer = self._directory.path, self.settings.trainer
        self.actor_rollout_wg.load_checkpoint(None)  # which only offloads
        if saved := checkpoints(run):
            self.state = load_checkpoint(saved[-1], self.actor_rollout_wg)
            self._saved_step = self.global_steps = self.state.step
            log.info("Resuming from %s.", saved[-1])
        step, logged = self.state.step, self._directory.rewind_metrics(self.state.step)
        self._recorder = Recorder(self.settings, run, self._saved_step)
        if not saved:
            self.state.eval_before = self._evaluate().get("eval/success")
            self._wandb.log({"step": 0, "eval/success": self.state.eval_before})
            self._save_checkpoint()
        elif step and (
            not logged or logged[-1]["step"] != step or (step == trainer.steps and "eval/success" not in logged[-1])
        ):
            self._directory.rewind_metrics(step - 1)
            if step == trainer.steps or step % self.config.trainer.test_freq == 0:
                self._validate()
            self._finish_step({})
        rest = Subset(self.train_dataset, range(step * trainer.tasks_per_step, len(self.train_dataset)))
        self.train_dataloader = DataLoader(rest, trainer.tasks_per_step, collate_fn=self.train_dataloader.collate_fn)
        self._check_can_go_on()

    def _check_can_go_on(self) -> None:
        self._step_started = time.monotonic()
        if self.state.step < self.settings.trainer.steps:
            if self._job.layout.stop.exists():
                raise job.Stopped
            self.state.stop_if_flat(self.settings.trainer)

    def _learn(self, batch: Any) -> Any:
        """Stands where VAGEN calls its workers' `update_actor`."""
        started, groups = time.monotonic(), list(self._rollouts.groups.values())
        compared = compared_rows(batch.non_tensor_batch)
        per_turn = batch.batch["advantages"][:, 0].numpy()
        advantages = [
            per_turn[compared[name]] if name in compared else np.zeros(len(group.turns))
            for name, group in self._rollouts.groups.items()
        ]
        self._per_token = batch.batch["responses"].shape[1] / int(batch.batch["response_mask"].sum())
        places = [place for rows in compared.values() for place in rows]
        row = self.metrics(groups) | {
            "train/replayed": 0,
            "train/staleness": 0.0,
            "train/state_grouped": mean([x for name in compared for x in self._rollouts.rows[name].shares_state()]),
            "train/advantage_abs": mean(np.abs(per_turn[places]).tolist()),
            "train/entropy": None,  # the rollout server gives none
            "train/grad_norm": 0.0,
        }
        learnt = self.update(batch.select_idxs(places)) if places else {}
        if learnt:
            row |= self._update_metrics(batch, learnt)
        step = self.state.step + 1
        self._recorder.training(step, groups, advantages)
        self.state.count(groups)
        row |= self.state.spend(ray.get(self._rollouts.worker.usage.remote()))
        times = {"time/rollout": started - self._step_started, "time/update": time.monotonic() - started}
        self.state.step, self.state.row = step, {"step": step} | row | times
        self.state.watch_flat(groups, self.settings.trainer)
        return DataProto(meta_info={"metrics": learnt})

    def _update_metrics(self, batch: Any, learnt: dict[str, Any]) -> Metrics:
        norm, tensors = float(np.mean(learnt["actor/grad_norm"])), batch.batch
        if not math.isfinite(norm):  # verl has skipped the update
            raise UserError(f"The gradient of step {self.global_steps} is {norm}. Start again with a lower trainer.lr.")
        passes = self.actor_rollout_wg.world_size * self.config.actor_rollout_ref.actor.ppo_epochs
        row: Metrics = {
            "train/grad_norm": norm,
            "train/lr": float(np.mean(learnt["actor/lr"])),
            "train/loss": float(np.sum(learnt["actor/pg_loss"])) / passes,
            "train/clipped": float(np.mean(learnt["actor/pg_clipfrac"])),
        }
        if "rollout_log_probs" in tensors:
            gaps = (tensors["old_log_probs"] - tensors["rollout_log_probs"]).abs()
            row["train/logprob_gap"] = fmean(gaps[tensors["response_mask"].bool()].tolist())
        return row

    def _validate(self) -> Metrics:
        trainer = self.settings.trainer
        if self.state.step % trainer.save_every == 0 or self.state.step == trainer.steps:
            self._save_checkpoint()  # first, as an evaluation can take hours
        self._scores = self._evaluate()
        return {key: value for key, value in self._scores.items() if value is not None}

    def _evaluate(self) -> Metrics:
        """In place of VAGEN's validation, which would count a fault as a failure."""
        if not (self.settings.trainer.eval_episodes and self._tasks.held_out):
            return {}
        groups: list[Group] = []
        for rows in self.val_dataloader:
            batch = DataProto.from_single_dict(rows)
            batch.non_tensor_batch["uid"] = np.array([uuid.uuid4().hex for _ in range(len(batch))], dtype=object)
            batch = self._get_gen_batch(batch)
            self._assign_group_and_traj_idx(batch, 1)
            batch.meta_info = {"validate": True, "global_steps": self.state.step}
            self._rollouts.generate_sequences(batch)
            groups += self._rollouts.groups.values()
        return self._recorder.evaluation(self.state.step, groups)

    def _finish_step(self, from_verl: dict[str, Any]) -> None:
        """Write the step's row. A checkpoint holds enough to redo this, but for verl's own metrics."""
        theirs = {key: value for key, value in from_verl.items() if key not in self._scores}
        finite = {f"verl/{k}": float(v) for k, v in theirs.items() if isinstance(v, Real) and math.isfinite(v)}
        summed = finite.get("verl/actor/entropy") if self.state.row["train/episodes"] else None
        entropy = {} if summed is None else {"train/entropy": summed * self._per_token}  # verl's is per column
        row, self._scores = self.state.row | entropy | self._scores | finite, {}
        self._directory.append_metrics(row)
        self._wandb.log(row)
        self._summarise(None)
        shown = (("success", "train/success"), ("held-out", "eval/success"))
        notes = "".join(f"  {name} {row[key]:.2f}" for name, key in shown if row.get(key) is not None)
        log.info("step %d/%d%s", self.state.step, self.settings.trainer.steps, notes)

    def _summarise(self, after: float | None) -> None:
        checkpoint = f"checkpoints/step_{self._saved_step}"
        self._directory.write_summary(status="running", **self.state.summary(), checkpoint=checkpoint, eval_after=after)

    def _save_checkpoint(self) -> None:
        if self._saved_step != self.state.step:
            model = self.config.actor_rollout_ref.model
            new = {"r": model.lora_rank, "lora_alpha": model.lora_alpha}
            lora = lora_settings(self._job.layout.adapter) if model.lora_adapter_path else new
            save_checkpoint(self._job, self.state, self.actor_rollout_wg, self._base, lora)
            self._saved_step = self.state.step
            self._summarise(None)
