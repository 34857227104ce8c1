"""The base of an env whose tasks are all templates."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from waa_rl.envs.base import Env, TaskSet
from waa_rl.envs.templates.library import SHIPPED, Library
from waa_rl.envs.templates.template import Platform
from waa_rl.envs.templates.variant import Variant
from waa_rl.episode import Task
from waa_rl.settings import Operational


@dataclass(frozen=True, kw_only=True)
class TemplateEnv(Env):
    apps: ClassVar[tuple[str, ...]]
    shipped: ClassVar[Path]
    home: ClassVar[str]
    """The episode's folder, as its applications see it."""

    templates: Operational[str] = SHIPPED

    @cached_property
    def library(self) -> Library:
        """Read once, so that editing a file does not change a run that has begun."""
        return Library(self.templates, self.shipped, Platform(tuple(self.apps), self.home))

    def local_tasks(self) -> TaskSet:
        return self.library.select(self.task_ids, self.eval_task_ids)

    def catalogue(self) -> list[tuple[Task, dict[str, Any]]]:
        return self.library.catalogue(self.max_steps)

    def variant(self, task: Task, number: int, *, held_out: bool) -> Task:
        return self.library.variant(task, number, held_out=held_out)

    def variant_of(self, task: Task) -> Variant:
        return self.library.variant_of(task)

    def has_expert(self, task: Task) -> bool:
        return bool(self.variant_of(task).expert)
