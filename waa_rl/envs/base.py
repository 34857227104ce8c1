"""What an env provides: its tasks, and desktops to attempt them on."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from waa_rl.actions.types import Action, Point, Size
from waa_rl.episode import Fault, Label, Observation, Task
from waa_rl.settings import Count, NonNegative, Operational, Positive, PositiveInt, Settings


class Desktop(ABC):
    """One screen, mouse and keyboard. Any method raises Fault when the machinery, not the agent, fails."""

    name: str = "desktop"
    lease_keys: tuple[str, ...] = ()
    """Names for what this desktop shares with other processes. Equal names exclude each other on a host."""
    finished: bool = False
    """Set by `step`, and cleared by `reset`, where a task can end by itself. The episode is then scored at once."""
    score_note: str = ""
    """May be set by `score`, to say why the reward was not earned. The episode's record and the report show it."""
    extra_actions: tuple[type[Action], ...] = ()
    """Which of Move, MiddleClick, TripleClick, MouseDown, MouseUp, KeyDown and KeyUp `step` takes. A reply that needs
    another is an invalid turn. What is held down must be released by the next `reset`."""
    has_snapshot: bool = False
    """`restore` takes seconds, so it is called whenever an episode may have left anything. Known after `probe`."""
    needs_restore: bool = True
    """With `has_snapshot`, `score` may clear this if the next `reset` undoes all of the episode, and sooner."""

    @abstractmethod
    async def reset(self, task: Task) -> Observation:
        """Put the desktop in the task's starting state."""

    async def attach(self, task: Task) -> Observation:
        """Start a task for `mode=act`. The default resets; override it if the desktop must be left as it is."""
        await self.probe()
        return await self.reset(task)

    @abstractmethod
    async def step(self, action: Action) -> Observation:
        """Perform an action other than Done, Fail or Sequence."""

    async def step_unseen(self, action: Action) -> None:
        """Perform an action whose screenshot is not needed. Override it if taking a screenshot is slow."""
        await self.step(action)

    async def glance(self) -> Observation | None:
        """The screen now, with no action. None if it changes only through `step`."""
        return None

    @abstractmethod
    async def score(self, task: Task, final_action: Action | None) -> float:
        """The reward, 0 to 1. Called once, at the end: scoring may change the desktop."""

    def instruction(self, task: Task) -> str:
        """Return the instruction, after `reset`. Override it if the wording is known only once the task is set up."""
        return task.instruction

    async def expert(self, task: Task) -> Action | None:
        """A scripted expert's next action, or None if it is lost. Asked only where `Env.has_expert`."""
        return None

    def expert_reasoning(self) -> str:
        """Why the expert chose the action that it has just given, in a sentence. A student can learn to say it."""
        return ""

    def expert_erred(self) -> bool:
        """Whether that action is wrong on purpose, so that a student sees a recovery from it."""
        return False

    def expert_places(self) -> dict[str, Point]:
        """The names of that action's points, for a student that names what it aims at."""
        return {}

    async def labels(self) -> list[Label]:
        """The widgets on the latest screenshot. Asked only where `Env.has_labels`."""
        return []

    async def probe(self) -> None:
        """Return if the desktop can take an episode. Raise UserError if it is set up wrongly."""
        return

    async def inspect(self) -> str:
        """Look closer than `probe` does, and say what is there. `mode=validate` prints it."""
        return f"{self.name} answers"

    async def reboot(self) -> bool:
        """Revive a desktop that keeps failing. False if there is no way to."""
        return False

    async def restore(self) -> bool:
        """Undo all that episodes have left behind. False if there is no way to."""
        return False

    async def close(self) -> None:
        return


async def checked_score(desktop: Desktop, task: Task, final_action: Action | None) -> float:
    reward = await desktop.score(task, final_action)
    if not 0 <= reward <= 1:  # also catches NaN
        raise Fault("score", f"the score of {task.id} was {reward}, which is not between 0 and 1")
    return float(reward)


@dataclass(frozen=True)
class TaskSet:
    train: list[Task]
    held_out: list[Task]
    warnings: list[str] = field(default_factory=list)
    unplayed: list[Task] = field(default_factory=list)
    """Training tasks that `trainer.only_tasks` leaves out of this run. That does not hold them out."""

    @property
    def reserved(self) -> list[Task]:
        """The tasks that are held out whole. Of the other held-out ones, only some variants are."""
        training = {task.id for task in self.train + self.unplayed}
        return [task for task in self.held_out if task.id not in training]


@dataclass(frozen=True, kw_only=True)
class Env(Settings, ABC):
    """The `env` settings. A subclass adds its own, and its YAML file names it in `_target_`."""

    instant: ClassVar[bool] = False
    """The desktops are in this process and never wait, so a run can be reproduced exactly."""
    has_rewards: ClassVar[bool] = True
    """Without them it serves only `mode=act`."""
    leaks: ClassVar[bool] = False
    """A reset can leave the work of earlier episodes in place."""
    scarce: ClassVar[bool] = False
    """Whether episodes take minutes. If so, a run defaults to small groups and favours tasks that can teach."""
    shows_its_variant: ClassVar[bool] = False
    """The instruction and the first screen tell all of a variant, so two seeds that give the same count once."""
    has_labels: ClassVar[bool] = False
    """Whether the desktops can name their widgets, for grounding."""
    requirements: ClassVar[tuple[str, ...]] = ()
    """What pip must add to our own packages on the machine of a remote launch."""
    instruction_tokens: ClassVar[int] = 400
    """An upper bound on the tokens in an instruction. WAA's longest has 424 characters."""

    task_ids: list[str] = field(default_factory=list)
    eval_task_ids: list[str] = field(default_factory=list)
    max_steps: PositiveInt = 15
    stuck_after: Count = 0
    settle_seconds: Operational[NonNegative] = 5.0
    retries: Operational[Count] = 2
    rest_after_faults: Operational[PositiveInt] = 3
    probe_seconds: Operational[Positive] = 5.0
    give_up_seconds: Operational[NonNegative] = 900.0
    restore_when: Operational[Literal["needed", "paid", "always"]] = "needed"
    leak_check_every: Operational[Count] = 8
    on_leak: Operational[Literal["drop", "warn"]] = "drop"

    @property
    def asks_first(self) -> bool:
        """Whether `mode=act` shows each action and waits for a yes."""
        return False

    @abstractmethod
    def desktops(self) -> list[Desktop]:
        """New desktop objects. Making them contacts nothing."""

    @abstractmethod
    def local_tasks(self) -> TaskSet | None:
        """The chosen tasks, or None if they cannot be known without contacting a desktop."""

    async def tasks(self) -> TaskSet:
        """The chosen tasks. Override it if `local_tasks` can return None."""
        tasks = self.local_tasks()
        assert tasks is not None
        return tasks

    def too_few_tasks(self) -> str:
        """If `local_tasks` is None, explain from the settings alone why too few tasks are held out for a verdict."""
        return ""

    def catalogue(self) -> list[tuple[Task, dict[str, Any]]]:
        """Every task on offer, with fields of its own for `mode=tasks`. `issues` lists reasons not to train."""
        tasks = self.local_tasks()
        by_id = {task.id: task for task in tasks.train + tasks.held_out} if tasks else {}
        return [(task, {"issues": []}) for task in by_id.values()]

    def variant(self, task: Task, number: int, *, held_out: bool) -> Task:
        """Return the task's `number`-th variant. Held-out variants must never come up in training."""
        return task

    def phrasings(self, task: Task) -> list[str]:
        """Every instruction that asks for this very variant. `task` may come from a record, which has no `spec`."""
        return [task.instruction]

    def has_expert(self, task: Task) -> bool:
        return False

    def expert_turns(self, task: Task) -> int | None:
        """How many turns its expert needs for the reward. None if that is not known before it has played."""
        return None

    def system_packages(self) -> list[str]:
        """Debian's names of the programs that its desktops need, which a rented machine is given."""
        return []

    def screen(self) -> Size | None:
        """The largest screenshot, for the memory estimate. None if only a desktop can tell."""
        return None


def has_variants(env: Env, task: Task) -> bool:
    return bool(task.template) or any(env.variant(task, number, held_out=True) != task for number in (0, 1))


def fingerprints(env: Env, tasks: TaskSet | None) -> dict[str, str]:
    """Map the id of each task that a user can edit to its fingerprint, which all its variants share."""
    every = [*tasks.train, *tasks.unplayed, *tasks.held_out] if tasks else []
    return {task.id: task.fingerprint for task in every if task.template or (task.spec and not has_variants(env, task))}
