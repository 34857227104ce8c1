"""Base classes for an env whose tasks are all templates, and for its desktops."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from waa_rl.envs.base import Desktop, Env, TaskSet
from waa_rl.envs.templates.library import SHIPPED, Library
from waa_rl.envs.templates.variant import Platform, Result, Variant
from waa_rl.episode import Task
from waa_rl.settings import Operational, Sources


class TemplateDesktop(Desktop):
    result: Result | None = None
    """What the last rewarded episode left. The audit uses it to tell a harmless attempt from a wrong one."""


@dataclass(frozen=True, kw_only=True)
class TemplateEnv(Env):
    shipped: ClassVar[Path]

    templates: Operational[Sources] = SHIPPED

    @cached_property
    def library(self) -> Library:
        """The templates. They are read once, so that editing a file does not change a run that has begun."""
        return Library(self.templates, self.shipped, self.platform())

    @abstractmethod
    def platform(self) -> Platform: ...

    def local_tasks(self) -> TaskSet:
        return self._chosen

    @cached_property
    def _chosen(self) -> TaskSet:
        return self.library.select(self.task_ids, self.eval_task_ids)

    def catalogue(self) -> list[tuple[Task, dict[str, Any]]]:
        return self.library.catalogue(self.max_steps)

    def variant(self, task: Task, number: int, *, held_out: bool) -> Task:
        return self.library.variant(task, number, held_out=held_out)

    def phrasings(self, task: Task) -> list[str]:
        return self.library.phrasings(task)

    def variant_of(self, task: Task) -> Variant:
        return self.library.variant_of(task)

    def has_expert(self, task: Task) -> bool:
        return self.expert_turns(task) is not None

    def expert_turns(self, task: Task) -> int | None:
        return self.library.expert_turns(task)
