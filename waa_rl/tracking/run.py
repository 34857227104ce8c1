"""One run, in any mode and on either backend: its directory, state, checkpoints, metrics, summary and wandb."""

import asyncio
import json
import logging
import os
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Protocol, Self

from waa_rl.config.schema import Config
from waa_rl.envs import TaskSet
from waa_rl.envs.pool import Usage
from waa_rl.episode import Group, Task
from waa_rl.files import read_json, write_atomic, write_json
from waa_rl.tracking import checkpoint_files, run_directory
from waa_rl.tracking.console import progress
from waa_rl.tracking.diagnosis import Comparison, learning_metrics
from waa_rl.tracking.episodes import EpisodeStore
from waa_rl.tracking.run_directory import COLLECTION, FORMAT, Metrics, read_metrics, read_summary
from waa_rl.tracking.scores import tally
from waa_rl.tracking.split import Split, named
from waa_rl.tracking.state import State
from waa_rl.tracking.stored_settings import check_resumable
from waa_rl.tracking.wandb_log import WandbLog

log = logging.getLogger(__name__)


class Stateful(Protocol):
    """A part whose state is plain JSON. The parts' keys lie side by side in a checkpoint's manifest."""

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """A key that is lacking comes from an earlier release, and keeps its starting value."""


class Weights(Protocol):
    """The part whose state is tensors."""

    base_fingerprint: str

    def save(self, folder: Path) -> None: ...

    def load(self, folder: Path, step: int) -> None: ...


@dataclass(frozen=True)
class Update:
    """What a trainer did in one step. A supervised step has no groups."""

    metrics: Metrics
    tasks: Sequence[Task]
    groups: Sequence[Group] = ()
    comparisons: Sequence[Comparison | None] = ()
    """For each group; None if it was too small to learn from."""


class Run:
    """Entering it takes the directory's lock, and refuses a config that would not continue the run that it holds."""

    _episodes: EpisodeStore
    _wandb: WandbLog

    def __init__(self, path: Path, config: Config) -> None:
        self.path = path
        self.config = config
        self.state = State()
        self._tasks = TaskSet([], [])
        self._split = Split()
        self._saved_step = -1
        self._step_ended = False
        self._step_began = time.monotonic()
        self._scores: Metrics = {}  # of this step's evaluation
        self._old_summary = False  # one is lying there that is not this run's

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            stack.enter_context(run_directory.locked(self.path))
            if self.resumable and self.config.launch.name == "local":  # elsewhere, the job itself checks
                check_resumable(self.path, self.config)
            self._old_summary, self._unlock = not self.resumable, stack.pop_all().close
        return self

    def __exit__(self, *_: object) -> None:
        self._unlock()

    @property
    def started(self) -> bool:
        return bool(checkpoint_files.checkpoints(self.path))

    @property
    def resumable(self) -> bool:
        """It holds work that no other run may replace."""
        return self.started or (self.path / COLLECTION).exists()

    @property
    def step(self) -> int:
        """Updates so far."""
        return self.state.step

    @cached_property
    def resume_point(self) -> Path | None:
        """The newest whole checkpoint. Damaged ones after it are renamed, as their steps will be run again."""
        checkpoint, damaged = checkpoint_files.newest_whole(self.path) or (None, [])
        for folder in () if self.config.dry_run else damaged:
            folder.rename(tempfile.mkdtemp(prefix=f"damaged_{folder.name}_", dir=folder.parent))
        return checkpoint

    def use_tasks(self, tasks: TaskSet, taught_on_request: Iterable[str] = ()) -> list[str]:
        """Refuses held-out tasks that would not continue the run. Returns what the user should be warned of."""
        config, cautions = self.config, []
        self._tasks = tasks
        if not self.started:
            self._split = Split.inherited(config.policy)
            self._split.held_out = {task.id: task.fingerprint for task in tasks.held_out}
        else:
            assert self.resume_point is not None
            self._split = Split.of_checkpoint(self.resume_point)
            if config.trainer.eval_episodes and (edited := self._split.hold_out(config.env, tasks, self.path)):
                cautions.append(f"Held-out tasks have been edited since the first evaluation: {named(edited)}.")
        self._split.note_request(taught_on_request)
        if config.trainer.eval_episodes and (seen := self._split.trained_on(config.env, tasks)):
            cautions.append(
                f"These held-out tasks are, or were, training tasks of this model: {named(seen)}. "
                "Its score will not be called held out; name others in env.eval_task_ids."
            )
        return cautions

    # The files of any mode

    def write(self, name: str, content: Mapping[str, Any]) -> None:
        write_json(self.path / name, {"format": FORMAT, **content})

    def write_config(self) -> None:
        run_directory.write_config(self.path, self.config)

    @property
    def summary(self) -> dict[str, Any]:
        """From the disk, as verl's engine writes it from other processes."""
        empty = {"mode": self.config.mode, "steps": 0, "episodes": 0, "eval_before": None, "eval_after": None}
        return empty | ({} if self._old_summary else read_summary(self.path))

    def write_summary(self, **fields: object) -> None:
        self.write("summary.json", {key: value for key, value in self.summary.items() if key != "error"} | fields)
        self._old_summary = False

    @contextmanager
    def recording_outcome(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            if self.summary.get("status") == "finished":  # repeated, and stopped before it touched anything
                raise
            if isinstance(error, KeyboardInterrupt | asyncio.CancelledError | SystemExit):
                self.write_summary(status="interrupted")
            else:
                self.write_summary(status="failed", error=str(error) or type(error).__name__)
            raise
        self.write_summary(status="finished")

    def record_prompt(self, text: str) -> None:
        if not (path := self.path / "prompt.txt").exists():
            write_atomic(path, text)

    def record_sole_evaluation(self, groups: Sequence[Group]) -> None:
        """All that `mode=eval` keeps."""
        self._open_episodes(0)
        self.record_evaluation(groups)
        if (success := self._scores["eval/success"]) is not None:
            self.write_summary(episodes=self._scores["eval/episodes"], eval_after=success)
            with WandbLog(self.config, self.path) as wandb:
                wandb.log({"step": 0, "eval/success": success})

    def record_unfinished_evaluation(self, groups: Sequence[Group]) -> None:
        """Its episodes are kept, but give no rate: those that end first are no fair sample."""
        if episodes := sum(len(group.episodes) for group in groups):
            (self.path / "eval.json").unlink(missing_ok=True)
            self._open_episodes(0)
            self._episodes.record(0, "eval", groups)
            self.write_summary(episodes=episodes)
            log.info("The %d episode(s) scored so far are kept in %s.", episodes, self.path / "episodes")

    # Training

    @contextmanager
    def training(self, weights: Weights, *parts: Stateful) -> Iterator[None]:
        """Bring everything back to the newest checkpoint, if there is one. What came after it is done again."""
        if checkpoint := self.resume_point:
            log.info("Resuming from %s.", checkpoint)
            state = checkpoint_files.read_manifest(checkpoint)["state"]
            for part in (self.state, *parts):
                part.load_state_dict(state)
            weights.load(checkpoint, self.step)
            self._saved_step = self.step
        self._rewind()
        with WandbLog(self.config, self.path) as self._wandb:
            yield
        self._summarise(eval_after=read_metrics(self.path)[-1].get("eval/success"))

    def steps(self) -> Iterator[int]:
        """The updates so far, before each step that is left."""
        with progress("step", self.config.trainer.steps, self.step) as show:
            while self.step < self.config.trainer.steps:
                self.begin_step()
                yield self.step
                success, loss = self.state.row.get("train/success"), self.state.row.get("train/loss")
                show(self.step, f"success {success:.2f}" if success is not None else f"loss {loss:.3f}" if loss else "")

    def begin_step(self) -> None:
        """Raises UserError if more steps would teach nothing."""
        self.state.stop_if_flat(self.config.trainer)
        self._step_began = time.monotonic()

    def record(self, update: Update, usage: Usage | None) -> None:
        state, row = self.state, update.metrics
        self._split.note(update.tasks)
        if groups := update.groups:
            waited = time.monotonic() - self._step_began - (row["time/update"] or 0)
            row = learning_metrics(groups, update.comparisons, state.step) | row | {"time/rollout": waited}
            if self.config.curriculum.hints:
                row["train/hinted"] = sum(group.hinted for group in groups)
            limit = self.config.record.groups_per_step
            kept = [n for n, group in enumerate(groups) if limit is None or n < limit or group.faults]
            advantages = [c.advantages if (c := update.comparisons[n]) else [0.0] * len(groups[n].turns) for n in kept]
            self._episodes.record(state.step + 1, "train", [groups[n] for n in kept], advantages)
            state.count([group.as_played for group in groups])
        state.row = {"step": state.step + 1} | row | state.spend(usage)
        state.step, self._step_ended = state.step + 1, False
        if groups:
            state.watch_flat(groups, self.config.trainer)

    def due(self, what: Literal["save", "eval", "grounding", "validation", "end"]) -> bool:
        trainer, step = self.config.trainer, self.step
        if what == "end":
            return not self._step_ended
        if what == "save":  # the first checkpoint waits for the evaluation before training, which it holds
            return step > 0 and (step == trainer.steps or step % trainer.save_every == 0)
        scheduled = step in (0, trainer.steps) or (trainer.eval_every and step % trainer.eval_every == 0)
        if what == "validation":
            epoch = self.state.row.get("train/epoch") or 0  # which grows by the same amount in every step
            return bool(scheduled or (self.config.sft.epochs and round(epoch, 9) % 1 < epoch / step - 1e-9))
        if what == "grounding":  # its controls take the place of a score before training
            return bool(scheduled and step)
        return bool(scheduled and trainer.eval_episodes and self._tasks.held_out)

    def record_evaluation(self, groups: Sequence[Group]) -> Metrics:
        config, scores = self.config, tally(groups)
        limit = None if config.mode == "eval" else config.record.groups_per_step
        self._episodes.record(self.step, "eval", groups if limit is None else groups[: limit * config.algo.group_size])
        seen = self._split.trained_on(config.env, self._tasks)
        head = {"step": self.step, "held_out": bool(self._tasks.held_out) and not seen}
        self.write("eval.json", head | ({"trained_on": seen} if seen else {}) | scores)
        self._scores = {f"eval/{name}": scores[name] for name in ("success", "low", "high", "episodes", "faults")}
        return self._scores

    def record_grounding(self, scores: dict[str, Any]) -> Metrics:
        self.write("grounding.json", {"step": self.step} | scores)
        self.write_summary(grounding=scores["success"])
        return {f"grounding/{name}": scores[name] for name in ("success", "other_screen")}

    def record_validation(self, scores: dict[str, Any]) -> Metrics:
        """Of the held-out demonstrations. The file keeps the untaught model's scores beside the latest."""
        path = self.path / "validation.json"
        before = scores if not self.step else read_json(path)["before"] if path.exists() else None
        self.write(path.name, {"step": self.step} | scores | {"before": before})
        return {f"validation/{name}": scores[name] for name in ("loss", "accuracy")}

    def end_step(self, more: Metrics | None = None) -> Metrics:
        """Write the step's row. A checkpoint holds enough to do this again, but for `more`."""
        if self.step:
            row = self.state.row | self._scores | (more or {})
            with (self.path / "metrics.jsonl").open("a") as file:
                file.write(json.dumps(row) + "\n")
                file.flush()
                os.fsync(file.fileno())
            self._summarise()
        else:
            self.state.eval_before = self._scores.get("eval/success")
            row = {"step": 0, "eval/success": self.state.eval_before} | (more or {})
        self._wandb.log(row)
        self._scores, self._step_ended = {}, True
        return row

    def save(self, weights: Weights, *parts: Stateful) -> None:
        if self._saved_step == self.step:
            return
        manifest = {
            "state": {key: value for part in (self.state, *parts) for key, value in part.state_dict().items()},
            "split": self._split.state_dict(),
            "base": weights.base_fingerprint,
            "prompt": self.config.policy.prompt_settings(),
        }
        keep = self.config.trainer.keep_checkpoints
        with checkpoint_files.new_checkpoint(self.path, self.step, manifest, keep) as folder:
            weights.save(folder)
        self._saved_step = self.step
        self._summarise()

    def _rewind(self) -> None:
        rows = [row for row in read_metrics(self.path) if (row["step"] or 0) <= self.step]
        # A run that was shortened to end where it stands has a row for this step, but owes its evaluation.
        if rows and rows[-1]["step"] == self.step == self.config.trainer.steps and "eval/success" not in rows[-1]:
            self.state.row = rows.pop()
        self._step_ended = self._saved_step == (rows[-1]["step"] if rows else 0)
        write_atomic(self.path / "metrics.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
        self._open_episodes(self._saved_step)

    def _open_episodes(self, last_step: int) -> None:
        self._episodes = EpisodeStore(self.path / "episodes", self.config.record.max_mb * 2**20, last_step)

    def _summarise(self, eval_after: float | None = None) -> None:
        checkpoint = f"checkpoints/step_{self._saved_step}"
        self.write_summary(**self.state.summary(), checkpoint=checkpoint, eval_after=eval_after)
