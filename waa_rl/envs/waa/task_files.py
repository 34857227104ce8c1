"""Reading WAA task files. A task's id is its file's stem: the `id` inside is not unique."""

from pathlib import Path
from typing import Any

from waa_rl.episode import Task
from waa_rl.errors import UserError, suggest
from waa_rl.files import read_json

_EXAMPLES = ("src", "win-arena-container", "client", "evaluation_examples_windows", "examples")


def make_task(task_id: str, domain: str, spec: Any, origin: object) -> Task:
    def broken(problem: str) -> UserError:
        return UserError(f"{origin} is not a WAA task: {problem}. Mend it or move it out of env.task_dir.")

    if not isinstance(spec, dict):
        raise broken("it must hold one JSON object")
    if not isinstance(spec.get("instruction"), str) or not spec["instruction"].strip():
        raise broken('"instruction" must be some text')
    evaluator = spec.get("evaluator")
    if not isinstance(evaluator, dict) or not evaluator.get("func") or not isinstance(evaluator["func"], str | list):
        raise broken('"evaluator" must be an object with a "func", or nothing could score it')
    for name, steps in (("config", spec.get("config")), ("postconfig", evaluator.get("postconfig"))):
        if not isinstance(steps or [], list):
            raise broken(f'"{name}" must be a list of steps')
        for number, step in enumerate(steps or [], 1):
            if not (
                isinstance(step, dict)
                and isinstance(step.get("type"), str)
                and isinstance(step.get("parameters"), dict)
            ):
                raise broken(f'step {number} of "{name}" needs a "type" and an object of "parameters"')
    instruction = spec["instruction"].encode(errors="replace").decode()  # JSON can spell half a character
    return Task(task_id, instruction, domain, infeasible=evaluator["func"] == "infeasible", spec=spec)


def _is_index(content: Any) -> bool:
    """Like `test_all.json`: each domain with a list of stems."""
    lists = content.values() if isinstance(content, dict) else ()
    return bool(lists) and all(isinstance(v, list) and all(isinstance(stem, str) for stem in v) for v in lists)


def _json_files(folder: Path) -> list[Path]:
    def visible(path: Path) -> bool:
        return not any(part.startswith((".", "~$", "__MACOSX")) for part in path.relative_to(folder).parts)

    return sorted(path for path in folder.rglob("*.[jJ][sS][oO][nN]") if path.is_file() and visible(path))


def _examples_in(folder: Path) -> Path:
    """The stock examples if `folder` is a WAA checkout or lies on the way to them; else `folder` itself."""
    for depth in range(len(_EXAMPLES)):
        if (examples := folder.joinpath(*_EXAMPLES[depth:])).is_dir():
            own = examples.parent == folder and not all(_is_index(read_json(p)) for p in folder.glob("*.json"))
            return folder if own else examples
    return folder


def _indexed(index: Path, domains: dict[str, list[str]]) -> list[Path]:
    files = {(path.parent.name, path.stem): path for path in _json_files(_examples_in(index.parent))}
    wanted = list(dict.fromkeys((domain, stem) for domain, stems in domains.items() for stem in stems))
    for domain, stem in wanted:
        if (domain, stem) not in files:
            hint = suggest(f"{domain}/{stem}", map("/".join, files))
            raise UserError(f"{index} lists {domain}/{stem}, but there is no such task file beside it.{hint}")
    return [files[key] for key in wanted]


def load_tasks(task_dir: str) -> list[Task]:
    """From a WAA checkout, a folder of task files, an index file or one task file. The domain is a file's folder."""
    source = Path(task_dir).expanduser().absolute()
    if source.is_dir():
        paths = _json_files(_examples_in(source))
    elif source.is_file():
        paths = _indexed(source, content) if _is_index(content := read_json(source)) else [source]
    else:
        raise UserError(f"env.task_dir={task_dir} does not exist. Name a WAA checkout, a folder of tasks or an index.")
    tasks: dict[Path, Task] = {}
    by_stem: dict[str, Path] = {}
    for path in paths:
        if _is_index(content := read_json(path)):
            continue
        if by_stem.setdefault(path.stem, path) != path:
            raise UserError(f"{by_stem[path.stem]} and {path} would both be the task {path.stem}. Rename one.")
        tasks[path] = make_task(path.stem, path.parent.name, content, path)
    if not tasks:
        raise UserError(
            f"env.task_dir={task_dir} holds no task file (*.json). Name a WAA checkout or a folder of tasks."
        )
    return list(tasks.values())
