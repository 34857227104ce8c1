"""`mode=validate`: five phases, from a probe to a resumed run, and then the hours that the real run will take."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any

from waa_rl.actions import Done, Scroll
from waa_rl.config.schema import Config
from waa_rl.envs import Desktop, TaskSet
from waa_rl.envs.expert import demonstrate
from waa_rl.envs.pool import Pool
from waa_rl.envs.session import checked_score
from waa_rl.episode import Fault, Observation, Task
from waa_rl.errors import UserError
from waa_rl.files import write_atomic, write_json
from waa_rl.imports import heavy_imports
from waa_rl.modes.start import announce
from waa_rl.tracking.console import duration, say
from waa_rl.tracking.run_directory import FORMAT, RunDirectory

_FIXES = {
    "setup": "Read the scorer's log, or choose another task in env.task_ids.",
    "score": "Read the scorer's log; `mode=tasks tasks.audit=true` shows which tasks can be scored.",
    "start": "Open the VM's viewer on port 8006, then unlock it or dismiss the dialog.",
    "cleanup": "Restart the guest server.",
    "timeout": "If the VM is only slow, raise env.request_timeout or env.scorer_timeout.",
}


@dataclass
class _Timings:
    """Seconds, as measured; the model's are for one turn."""

    reset_and_score: list[float] = field(default_factory=list)
    action: list[float] = field(default_factory=list)
    model: dict[str, float] = field(default_factory=dict)


class _Validation:
    tasks: TaskSet
    task: Task
    frame: Observation
    checks: Any

    def __init__(self, config: Config, directory: RunDirectory, pool: Pool) -> None:
        self.config = config
        self.directory = directory
        self.pool = pool
        self.desktops = pool.desktops[:1] if config.env.instant else pool.desktops
        self.timings = _Timings()

    async def connectivity(self) -> str:
        if faults := await self.pool.check():
            raise UserError("\n".join(fault.message for fault in faults))
        self.tasks = await self.config.env.tasks()
        if not self.tasks.train:
            raise UserError("Every task is held out. Name fewer in env.eval_task_ids.")
        self.task = self.tasks.train[0]
        announce(self.config, self.tasks, self.directory)
        found = []
        for desktop in self.desktops:
            async with self.pool.lease(None, desktop):
                found.append(await desktop.inspect())
        return "; ".join(found)

    async def rollout(self) -> str:
        results = await asyncio.gather(*map(self._roll_out, self.desktops), return_exceptions=True)
        for result in results:
            if isinstance(result, BaseException):
                raise result
        return f"{self.task.id} {results[0]} on {len(results)} desktop(s); see first_screen_0.png"

    async def _roll_out(self, desktop: Desktop) -> str:
        """A harmless action must not be paid in full, and an expert must."""
        expert = self.config.env.has_expert(self.task)
        picture = self.directory.path / f"first_screen_{self.desktops.index(desktop)}.png"
        async with self.pool.lease(None, desktop):
            started = time.monotonic()
            try:
                self.frame = frame = await desktop.reset(self.task)
            except Fault as fault:
                if fault.frame:
                    write_atomic(picture, fault.frame.png)
                raise
            reset = time.monotonic() - started
            self.task = replace(self.task, instruction=desktop.instruction(self.task))
            write_atomic(picture, frame.png)
            started = time.monotonic()
            await desktop.step(Scroll(frame.size[0] // 2, frame.size[1] // 2, "up", 1))
            self.timings.action.append(time.monotonic() - started)
            started = time.monotonic()
            reward = await checked_score(desktop, self.task, Done())
            self.timings.reset_and_score.append(reset + time.monotonic() - started)
            if reward >= 1:
                raise UserError(
                    f"{self.task.id} scored {reward:g} on {desktop.name} though nothing was done: earlier work is "
                    "still there. Restore the VM (env.restore_command does that during training), "
                    "or leave the task out."
                )
            if expert and (reward := (await demonstrate(desktop, self.task)).reward) < 1:
                raise UserError(f"The expert scored {reward:g} on {self.task.id}. Mend the expert or the scoring.")
        return f"scored {reward:g} for {'the expert' if expert else 'one scroll'}"

    async def inference(self) -> str:
        with heavy_imports():
            from waa_rl.backends.standalone.model_checks import ModelChecks

        self.checks = ModelChecks(self.config, self.directory.path / "validate", self.pool, self.tasks)
        self.timings.model = self.checks.seconds
        return str(self.checks.inference(self.task, self.frame))

    async def update(self) -> str:
        return str(await self.checks.update())

    async def resume(self) -> str:
        return str(await self.checks.resume())

    def estimate(self) -> tuple[float, str]:
        """Hours if every episode uses all its turns, and the sum behind them."""
        trainer, env, timings = self.config.trainer, self.config.env, self.timings
        evaluations = 2 + ((trainer.steps - 1) // trainer.eval_every if trainer.eval_every else 0)
        evaluated = evaluations * trainer.eval_episodes if self.tasks.held_out else 0
        size, lanes = trainer.tasks_per_step * self.config.algo.group_size, len(self.desktops)
        turn = fmean(timings.action or [0]) + timings.model.get("sample", 0)
        episode = fmean(timings.reset_and_score) + env.max_steps * turn
        rounds = trainer.steps * -(-size // lanes) + -(-evaluated // lanes)
        updates = trainer.steps * size * env.max_steps * trainer.epochs * timings.model.get("update", 0)
        unmeasured = "" if "update" in timings.model else " The model's share is not all measured: run all five phases."
        return (rounds * episode + updates) / 3600, (
            f"{trainer.steps * size + evaluated} episodes of {episode:.3g} s on {lanes} desktop(s), and "
            f"{duration(updates)} of updates, if every episode takes all {env.max_steps} turns.{unmeasured}"
        )


async def validate(config: Config, directory: RunDirectory) -> None:
    report: dict[str, Any] = {"format": FORMAT, "passed": False, "phases": [], "estimated_hours": None}
    async with Pool(config.env) as pool:
        run = _Validation(config, directory, pool)
        phases: dict[str, Callable[[], Awaitable[str]]] = {
            "connectivity": run.connectivity,
            "one scored rollout": run.rollout,
            "model inference": run.inference,
            "one update": run.update,
            "updates with a resume": run.resume,
        }
        for number, (name, phase) in enumerate(list(phases.items())[: config.validate.phase], 1):
            started, passed = time.monotonic(), False
            try:
                detail, passed = await phase(), True
            except Fault as fault:
                detail = f"{fault.desktop}: {fault}. {_FIXES.get(fault.cause, 'See Faults in docs/waa.md.')}"
            except UserError as error:
                detail = str(error)
            seconds = time.monotonic() - started
            report["phases"].append({"name": name, "passed": passed, "seconds": seconds, "detail": detail})
            write_json(directory.path / "validate.json", report)
            if not passed:
                raise UserError(f"Phase {number}, {name}: FAILED after {seconds:.1f} s. {detail}")
            say(f"Phase {number}, {name}: passed in {seconds:.1f} s. {detail}", "green")
    if config.validate.phase > 1:
        report["estimated_hours"], basis = run.estimate()
        say(f"Estimate for the configured run: {report['estimated_hours']:.2f} hours. That is {basis}", "bold")
    write_json(directory.path / "validate.json", report | {"passed": True})
