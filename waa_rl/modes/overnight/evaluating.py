"""The stages of a night that evaluate."""

import asyncio
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from waa_rl.config.schema import Config, PolicyConfig
from waa_rl.console import say
from waa_rl.envs import Env
from waa_rl.errors import UserError
from waa_rl.evaluation.verdict import FEWEST_CHANGES
from waa_rl.models.source import ModelSource
from waa_rl.modes.eval import Evaluate, FirstEpisodes
from waa_rl.modes.overnight.recipe import Recipe
from waa_rl.modes.overnight.shared_evaluations import SharedEvaluation
from waa_rl.modes.overnight.stage import Stage, start
from waa_rl.preflight.speeds import Cost
from waa_rl.rollout.daemon import daemon_factory
from waa_rl.rollout.meanwhile import Idle
from waa_rl.runs.night import SECOND
from waa_rl.runs.run import Run
from waa_rl.runs.run_directory import read_summary


class _Evaluating(Stage):
    takes_room = False

    def why_not(self) -> str:
        if not self.config.trainer.eval_episodes:
            return "trainer.eval_episodes is 0."
        return "" if self.recipe.evaluates else "No task is held out. Name some in env.eval_task_ids."

    def forecast(self, room: Cost) -> Cost:
        return self._cost(self.recipe.evaluation_episodes())

    def _cost(self, episodes: int) -> Cost:
        return Cost(episodes * self.recipe.speeds().episode, episodes)

    def _settings(self, folder: Path, policy: PolicyConfig, episodes: int) -> Config:
        config = self.recipe.settings(folder, "eval", policy)
        return replace(config, trainer=replace(config.trainer, eval_episodes=episodes, eval_repeats=False))

    def _outcome(self) -> str:
        summary = read_summary(self.folder)
        return f"Success was {summary['eval_after']:.2f} in {summary['episodes']} episodes."


class FirstEvaluation(_Evaluating):
    """It times its first episodes, to choose how many every evaluation plays."""

    name = "start"

    def purpose(self) -> str:
        when = ", beginning while it is taught" if self.runs_beside else ""
        return f"Evaluate the starting model on held-out episodes{when}."

    def run(self, room: Cost) -> str:
        shared = self._shared()
        with shared.alone(wait=True):
            for config in self._starts(shared):
                is_timing = self.night.eval_episodes is None
                start(FirstEpisodes() if is_timing else Evaluate(), config, self.folder)
        reused = f" An earlier night had played {self.night.reused} of them." if self.night.reused else ""
        return self._outcome() + reused

    async def play_meanwhile(self, idle: Idle) -> None:
        """Play its episodes while the model is taught. The stage then finds them scored."""
        assert self.recipe.tasks is not None
        shared, tasks = self._shared(), self.recipe.tasks
        with shared.alone(wait=False) as is_alone:
            for config in self._starts(shared) if is_alone else ():
                with Run(self.folder, config, ModelSource(config.policy), Evaluate().workload(config)) as run:
                    run.claim()
                    run.write_config()
                    run.write_summary(status="running")
                    daemon = daemon_factory(config, self.folder, idle.pool, tasks)(idle.untaught)
                    await daemon.evaluate(run.evaluation("eval"))

    def _shared(self) -> SharedEvaluation:
        assert self.recipe.tasks is not None
        return SharedEvaluation(self._settings(self.folder, self.config.policy, 1), self.recipe.tasks, self.folder)

    def _starts(self, shared: SharedEvaluation) -> Iterator[Config]:
        """Yield the settings of a few episodes if they are needed to tell the speed, and then those of all."""
        night, recipe, policy = self.night, self.recipe, self.config.policy
        taken = shared.take()
        if night.eval_episodes is None:
            most = recipe.evaluation_episodes(in_time=False)
            timed = min(most, max(FEWEST_CHANGES, len(self.config.env.desktops())))
            if not (taken or self.config.env.instant or timed == most):
                say(f"Its first {timed} episodes are timed, to choose how many every evaluation plays.", "bold")
                yield self._settings(self.folder, policy, timed)
            night.eval_episodes = max(timed, recipe.evaluation_episodes())
            if night.eval_episodes < self.config.trainer.eval_episodes:
                say(
                    f"Each evaluation plays {night.eval_episodes} episodes, and not "
                    f"{self.config.trainer.eval_episodes}. A longer night would show smaller gains.",
                    "bold",
                )
        if taken:
            night.reused = shared.planned(night.eval_episodes)
        night.write()
        yield self._settings(self.folder, policy, night.eval_episodes)


class LaterEvaluation(_Evaluating):
    def purpose(self) -> str:
        return f"Evaluate the {self.name} model on the same episodes."

    def run(self, room: Cost) -> str:
        training = self.night.folder("teach") if self.name == "taught" else self.night.trained
        policy = self.recipe.policy_after(training)
        start(Evaluate(), self._settings(self.folder, policy, self.recipe.evaluation_episodes()), self.folder)
        return self._outcome()


class TaughtEvaluation(LaterEvaluation):
    name = "taught"

    def __init__(self, recipe: Recipe, teaching: Stage) -> None:
        super().__init__(recipe)
        self._teaching = teaching

    def why_not(self) -> str:
        if self._teaching.reason_to_skip():
            return super().why_not() or "Nothing is taught."
        return super().why_not() or ("" if self.config.overnight.eval_taught else "overnight.eval_taught is false.")


class FinalEvaluation(LaterEvaluation):
    name = "final"

    def __init__(self, recipe: Recipe, taught: Stage, training: Sequence[Stage]) -> None:
        """`training` begins with the first teaching, which `taught` may evaluate."""
        super().__init__(recipe)
        self._taught, self._training = taught, training

    def why_not(self) -> str:
        if reason := super().why_not():
            return reason
        if self._taught.reason_to_skip():
            return "" if may_train(self._training) else "Nothing is trained."
        is_unchanged = len(self.night.trainings) <= 1 and not any(map(_is_to_come, self._training[1:]))
        return "The taught model is the final one." if is_unchanged else ""


class SecondEvaluation(_Evaluating):
    """Evaluates the starting model and the final one on tasks of which the night has trained on no variant."""

    name = SECOND

    def __init__(self, recipe: Recipe, training: Sequence[Stage]) -> None:
        super().__init__(recipe)
        self._training = training

    def why_not(self) -> str:
        return super().why_not() or ("" if may_train(self._training) else "Nothing is trained.")

    def purpose(self) -> str:
        return f"Evaluate both models on {', '.join(self.config.overnight.second_eval_task_ids)}."

    def forecast(self, room: Cost) -> Cost:
        return self._cost(2 * self.recipe.second_episodes())

    @property
    def _env(self) -> Env:
        return replace(self.config.env, eval_task_ids=self.config.overnight.second_eval_task_ids)

    def check(self) -> None:
        try:
            tasks = self._env.local_tasks()
        except UserError as error:
            raise UserError(f"overnight.second_eval_task_ids: {error}".replace("env.eval_task_ids: ", "")) from None
        trained = {task.id for task in self.recipe.tasks.train} if self.recipe.tasks else set()
        for task in tasks.held_out if tasks else ():
            if task.id in trained:
                raise UserError(
                    f"overnight.second_eval_task_ids: {task.id} is a training task. Leave it out of env.task_ids."
                )

    def run(self, room: Cost) -> str:
        before, after = self.night.second_folders()
        first, last = (
            replace(
                self._settings(folder, self.recipe.policy_after(training), self.recipe.second_episodes()), env=self._env
            )
            for folder, training in ((before, None), (after, self.night.trained))
        )
        shared = SharedEvaluation(first, asyncio.run(self._env.tasks()), before)
        with shared.alone(wait=True):
            shared.take()
            start(Evaluate(), first, before)
        start(Evaluate(), last, after)
        rates = [read_summary(folder)["eval_after"] for folder in (before, after)]
        return f"Success went from {rates[0]:.2f} to {rates[1]:.2f} in {read_summary(after)['episodes']} episodes."


def _is_to_come(stage: Stage) -> bool:
    return not (stage.night.stages[stage.name].over or stage.reason_to_skip())


def may_train(stages: Sequence[Stage]) -> bool:
    """Whether the night has trained the model, or one of these stages may still do so."""
    return bool(stages[0].night.trained) or any(map(_is_to_come, stages))
