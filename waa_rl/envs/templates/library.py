"""A folder of templates, as an env's tasks."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from waa_rl.envs.base import TaskSet
from waa_rl.envs.selection import select
from waa_rl.envs.templates.steps import Step
from waa_rl.envs.templates.template import FIRST_TRAINING_SEED, Template
from waa_rl.envs.templates.variant import Platform, Variant
from waa_rl.episode import Task
from waa_rl.errors import UserError, named
from waa_rl.files import visible_files
from waa_rl.imports import lasting_objects
from waa_rl.limits import MAX_TEMPLATES
from waa_rl.settings import Sources

log = logging.getLogger(__name__)

SHIPPED = "shipped"

_SUFFIXES = (".yaml", ".yml")
_MAX_MISTAKES = 10


@dataclass(frozen=True)
class Trial:
    """An attempt that the template itself describes."""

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


def with_expert(task: Task, steps: Sequence[Step]) -> Task:
    """The same variant, whose expert takes these steps."""
    return replace(task, spec={**task.spec, "expert": tuple(steps)})


def with_window_of(task: Task, other: Task) -> Task:
    """The same variant, with its window at the position that it has in `other`."""
    return replace(task, spec={**task.spec, "layout": other.seed})


def window_seed(task: Task) -> int:
    return int(task.spec.get("layout", task.seed))


def _read(paths: Sequence[Path], platform: Platform) -> dict[str, Template]:
    """Read the templates, by id. One error reports the mistakes of several files."""
    templates: dict[str, Template] = {}
    by_name: dict[str, Path] = {}
    mistakes: list[str] = []
    for path in paths:
        try:
            other = by_name.setdefault(path.stem.casefold(), path)
            if other != path:
                raise UserError(f"{other} and {path} would both be the task {path.stem}. Rename one.")
            templates[path.stem] = Template(path, platform)
        except UserError as error:
            mistakes.append(str(error))
            if len(mistakes) == _MAX_MISTAKES:
                break
    if mistakes:
        raise UserError("\n".join(mistakes))
    return templates


def _find(setting: str, shipped: Path) -> tuple[list[Path], list[str]]:
    """The templates that one entry of `env.templates` names, and warnings about the files beside them."""
    source = shipped if setting == SHIPPED else Path(setting).expanduser()
    if not source.exists():
        raise UserError(f"env.templates={setting} does not exist. Name a template or a folder of them.")
    found = list(visible_files(source)) if source.is_dir() else []
    paths = [path for path in found if path.suffix.lower() in _SUFFIXES] if source.is_dir() else [source]
    warnings = [
        f"{path} is not read, as a template's name ends in .yaml or .yml."
        for path in found
        if path.suffix.lower() not in _SUFFIXES and {suffix.lower() for suffix in path.suffixes} & set(_SUFFIXES)
    ]
    if not 0 < len(paths) <= MAX_TEMPLATES:
        problem = f"env.templates={setting} holds {len(paths)} templates (*.yaml), and needs 1 to {MAX_TEMPLATES}."
        raise UserError("\n".join([problem, *warnings]))
    return paths, warnings


class Library:
    def __init__(self, setting: Sources, shipped: Path, platform: Platform) -> None:
        self._platform = platform
        found = {source: _find(source, shipped) for source in ([setting] if isinstance(setting, str) else setting)}
        self._paths = {source: paths for source, (paths, _) in found.items()}
        self.warnings = [warning for _, warnings in found.values() for warning in warnings]
        # A file may be named twice, as by itself and by its folder.
        paths = list({path.absolute(): path for paths in self._paths.values() for path in paths}.values())
        with lasting_objects():
            self.templates = _read(paths, platform)

    def tasks(self) -> list[Task]:
        """The first training variant of each template."""
        return [template.task(FIRST_TRAINING_SEED) for template in self.templates.values()]

    def files_of(self, source: str) -> set[Path]:
        """The template files that an entry of `env.templates` names, and every file that they may copy or run."""
        return {one for path in self._paths[source] for one in (path, *self.templates[path.stem].copied_files)}

    def owns(self, task: Task) -> bool:
        return task.id in self.templates

    def variant(self, task: Task, number: int, *, held_out: bool) -> Task:
        return self.templates[task.id].task(number % FIRST_TRAINING_SEED if held_out else FIRST_TRAINING_SEED + number)

    def phrasings(self, task: Task) -> list[str]:
        """A recording may bear a template's name and be of another task, so its own instruction must be among them."""
        found = self.templates[task.id].instructions(task.seed) if task.id in self.templates else []
        return found if task.instruction in found else [task.instruction]

    def variant_of(self, task: Task, home: str | None = None) -> Variant:
        template = self.templates[task.id]
        variant = template.variant(task.seed, near_miss=task.spec.get("near_miss"), home=home)
        variant = replace(variant, rivals=template.rivals(variant), expert=task.spec.get("expert", variant.expert))
        return variant.solved() if task.spec.get("solved") else variant

    def expert_turns(self, task: Task) -> int | None:
        """How many turns the task's expert takes, or None if it has none that this env can play."""
        return None if self._platform.windows else self.templates[task.id].expert_turns

    def select(
        self,
        train_ids: Sequence[str],
        eval_ids: Sequence[str],
        others: Sequence[Task] = (),
        objection: Callable[[Task], str | None] = lambda task: None,
    ) -> TaskSet:
        """Split the tasks. Without `eval_ids`, the held-out variants of the training templates are evaluated.

        `others` are trained on only if `train_ids` names them, as they are usually the benchmark.
        """
        if clash := [task.id for task in others if self.owns(task)]:
            raise UserError(f"{self.templates[clash[0]].path} has the name of a task in env.task_dir. Rename it.")
        chosen = select([*self.tasks(), *others], train_ids, eval_ids, objection)
        train = [task for task in chosen.train if train_ids or self.owns(task)]
        own = [] if chosen.held_out else [task for task in train if self.owns(task)]
        fixed = {task.id for task in own if not self.templates[task.id].has_held_out_variants}
        warnings = self.warnings + chosen.warnings
        if fixed:
            warnings.append(
                f"Not evaluated, as no variant could be held out: {named(fixed)}. "
                "Draw a parameter that shows in the instruction or the files."
            )
        evaluated = chosen.held_out or [task for task in own if task.id not in fixed]
        held_out = [self.variant(task, 0, held_out=True) if self.owns(task) else task for task in evaluated]
        return TaskSet(train, held_out, warnings)

    def trials(self, name: str) -> list[Trial]:
        """List a template's trials. Each is played by its expert if the env can, and otherwise set up as solved."""
        template = self.templates[name]
        trials = [Trial("nothing")]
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
        trials = self.trials(task.id)
        turns = self.expert_turns(task)
        issues = []
        if turns and turns > max_steps:
            issues.append(f"its expert takes {turns} steps, and env.max_steps is {max_steps}")
        if not task.infeasible and not any(trial.should_pay for trial in trials):
            ways = "`solution`" if self._platform.windows else "`expert` or `solution`"
            issues.append(f"it has no {ways}, so nothing shows that it can pay")
        for trial in (trial for trial in trials if trial.by == "solution"):  # These need no desktop.
            solved = self.variant_of(trial.of(task))
            if solved.setup or solved.verify:
                continue
            failure = solved.failure(solved.platform.files | solved.files)
            if trial.should_pay == bool(failure):
                issues.append(f"its {trial} fails the check: {failure}" if failure else f"its {trial} passes the check")
        return {"template": str(self.templates[task.id].path), "expert": turns is not None, "issues": issues}
