"""A folder of templates, as an env's tasks."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Literal

from waa_rl.envs.base import TaskSet
from waa_rl.envs.selection import select
from waa_rl.envs.templates.template import FIRST_TRAINING_SEED, Platform, Template
from waa_rl.envs.templates.variant import Variant
from waa_rl.episode import Task
from waa_rl.errors import UserError
from waa_rl.files import visible_files
from waa_rl.limits import MAX_TEMPLATES

log = logging.getLogger(__name__)

SHIPPED = "shipped"

_SUFFIXES = (".yaml", ".yml")
_MOST_MISTAKES = 10


@dataclass(frozen=True)
class Trial:
    """One thing that the audit tries on a variant."""

    by: Literal["nothing", "expert", "solution"]
    near_miss: int | None = None
    line: int | None = None

    def __str__(self) -> str:
        return f"near miss {self.near_miss + 1} on line {self.line}" if self.near_miss is not None else self.by

    @property
    def should_pay(self) -> bool:
        return self.by != "nothing" and self.near_miss is None

    def of(self, task: Task) -> Task:
        return replace(task, spec={**task.spec, "near_miss": self.near_miss, "solved": self.by == "solution"})


class Library:
    def __init__(self, setting: str, shipped: Path, platform: Platform) -> None:
        self._platform = platform
        source = shipped if setting == SHIPPED else Path(setting).expanduser()
        if not source.exists():
            raise UserError(f"env.templates={setting} does not exist. Name a template or a folder of them.")
        found = list(visible_files(source)) if source.is_dir() else []
        paths = [path for path in found if path.suffix.lower() in _SUFFIXES] if source.is_dir() else [source]
        self.warnings = [
            f"{path} is not read, as a template's name ends in .yaml or .yml."
            for path in found
            if path not in paths and {suffix.lower() for suffix in path.suffixes} & set(_SUFFIXES)
        ]
        if not 0 < len(paths) <= MAX_TEMPLATES:
            problem = f"env.templates={setting} holds {len(paths)} templates (*.yaml), and needs 1 to {MAX_TEMPLATES}."
            raise UserError("\n".join([problem, *self.warnings]))
        self.templates: dict[str, Template] = {}
        named: dict[str, Path] = {}
        mistakes: list[str] = []
        for path in paths:
            try:
                if (other := named.setdefault(path.stem.casefold(), path)) != path:
                    raise UserError(f"{other} and {path} would both be the task {path.stem}. Rename one.")
                self.templates[path.stem] = Template(path, platform)
            except UserError as error:
                mistakes.append(str(error))
                if len(mistakes) == _MOST_MISTAKES:
                    break
        if mistakes:
            raise UserError("\n".join(mistakes))

    def tasks(self) -> list[Task]:
        """The first training variant of each template."""
        return [
            self.variant(
                Task(name, "", template.app, spec={"waa_rl_template": template.fingerprint}), 0, held_out=False
            )
            for name, template in self.templates.items()
        ]

    @property
    def files(self) -> set[Path]:
        """All that it reads."""
        return {path for template in self.templates.values() for path in (template.path, *template.copied_files)}

    def owns(self, task: Task) -> bool:
        return task.id in self.templates

    def variant(self, task: Task, number: int, *, held_out: bool) -> Task:
        seed = number % FIRST_TRAINING_SEED if held_out else FIRST_TRAINING_SEED + number
        variant = self.templates[task.id].variant(seed)
        return replace(task, instruction=variant.instruction, seed=seed, infeasible=variant.infeasible)

    def variant_of(self, task: Task, home: str | None = None) -> Variant:
        variant = self.templates[task.id].variant(task.seed, near_miss=task.spec.get("near_miss"), home=home)
        return variant.solved() if task.spec.get("solved") else variant

    def select(
        self,
        train_ids: Sequence[str],
        eval_ids: Sequence[str],
        others: Sequence[Task] = (),
        objection: Callable[[Task], str | None] = lambda task: None,
    ) -> TaskSet:
        """With no `eval_ids`, the held-out variants of the training templates are evaluated.

        `others` are trained on only if `train_ids` names them, as they are usually the benchmark.
        """
        if clash := [task.id for task in others if self.owns(task)]:
            raise UserError(f"{self.templates[clash[0]].path} has the name of a task in env.task_dir. Rename it.")
        chosen = select([*self.tasks(), *others], train_ids, eval_ids, objection)
        train = [task for task in chosen.train if train_ids or self.owns(task)]
        own = [] if chosen.held_out else [task for task in train if self.owns(task)]
        fixed = [task.id for task in own if not self.templates[task.id].has_held_out_variants]
        warnings = [f"Not evaluated, as they draw no parameter that could be held out: {', '.join(fixed)}"] * bool(
            fixed
        )
        judged = chosen.held_out or [task for task in own if task.id not in fixed]
        held_out = [self.variant(task, 0, held_out=True) if self.owns(task) else task for task in judged]
        return TaskSet(train, held_out, self.warnings + chosen.warnings + warnings)

    def trials(self, name: str) -> list[Trial]:
        """What the audit tries. Each is played by its expert if the env can, and otherwise set up as solved."""
        template, trials = self.templates[name], [Trial("nothing")]
        for near_miss, line in [(None, None), *enumerate(template.near_misses)]:
            variant = template.variant(0, near_miss=near_miss)
            if variant.expert and not self._platform.windows:
                trials.append(Trial("expert", near_miss, line))
            elif variant.solution and not variant.infeasible:
                trials.append(Trial("solution", near_miss, line))
        return trials

    def catalogue(self, max_steps: int) -> list[tuple[Task, dict[str, Any]]]:
        for warning in self.warnings:
            log.warning("%s", warning)
        return [(task, self._facts(task, max_steps)) for task in self.tasks()]

    def _facts(self, task: Task, max_steps: int) -> dict[str, Any]:
        trials, issues = self.trials(task.id), []
        steps = len(self.variant_of(task).expert) if Trial("expert") in trials else 0
        if steps - 1 > max_steps:  # running out of steps is scored, so the last one is not needed
            issues.append(f"its expert takes {steps - 1} steps, and env.max_steps is {max_steps}")
        if not task.infeasible and not any(trial.should_pay for trial in trials):
            ways = "`solution`" if self._platform.windows else "`expert` or `solution`"
            issues.append(f"it has no {ways}, so nothing shows that it can pay")
        for trial in (trial for trial in trials if trial.by == "solution"):  # these need no desktop
            failure = self.variant_of(trial.of(task)).failure_at_start()
            if trial.should_pay == bool(failure):
                issues.append(f"its {trial} fails the check: {failure}" if failure else f"its {trial} passes the check")
        path = str(self.templates[task.id].path)
        return {"template": path, "expert": steps > 0, "trials": list(map(asdict, trials)), "issues": issues}
