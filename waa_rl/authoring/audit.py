"""`tasks.audit`: what each task pays for doing nothing and, for a template, for right and wrong attempts."""

import asyncio
from collections.abc import Callable
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import jinja2

from waa_rl.authoring.trials import CLEAN, Finding, Player, TemplateTries, Try, described
from waa_rl.concurrency import gather_or_cancel
from waa_rl.config.schema import Config
from waa_rl.console import progress
from waa_rl.envs.pool import Pool
from waa_rl.envs.templates.library import Library, Trial
from waa_rl.envs.templates.template import FIRST_TRAINING_SEED
from waa_rl.episode import Task
from waa_rl.files import write_atomic

Entry = dict[str, Any]

UNPROVEN = "unproven"


async def audit(config: Config, tasks: list[Task], entries: dict[str, Entry], folder: Path) -> None:
    """Audit the tasks, and add each one's outcome to its entry as soon as it is known."""
    async with Pool(config.env) as pool:
        await pool.check()
        plans = {task.id: tries_for(config, Player(pool), task) for task in tasks}
        finished = count(1)
        waiting = iter(plans.items())
        with progress("audit trial", sum(len(tries) for tries, _ in plans.values())) as show:

            def on_each() -> None:
                show(next(finished), "")

            async def work() -> None:
                for name, (tries, can_prove) in waiting:
                    results = await gather_or_cancel(
                        _result(one, index, folder, on_each) for index, one in enumerate(tries)
                    )
                    _conclude(entries[name], tries[0].task, results, can_prove=can_prove)
                    tries.clear()  # They hold the screens and the files of their episodes.

            # A few tasks at a time keep the desktops busy, and an interrupted audit still has finished tasks.
            await gather_or_cancel(work() for _ in range(len(pool.desktops) + 1))


def tries_for(config: Config, player: Player, task: Task) -> tuple[list[Try], bool]:
    """Return the tries, and whether one of them should be paid. Training and held-out variants alternate."""
    library = getattr(config.env, "library", None)
    if not (task.template and isinstance(library, Library)):
        return [Try("nothing", task, partial(described, player, Trial("nothing"), task))], False
    first = config.seed * config.tasks.variants
    numbers = range(max(2, config.tasks.variants))
    variants = [config.env.variant(task, first + index // 2, held_out=index % 2 == 1) for index in numbers]
    tries = TemplateTries(player, library, variants[: config.tasks.variants], variants[1])
    return tries.all(), tries.can_prove


async def _result(one: Try, index: int, folder: Path, on_each: Callable[[], None]) -> Entry:
    found = await one.run()
    task = one.task
    result = {"verdict": found.verdict, "score": found.score, "desktop": found.desktop} | _details(found)
    if task.template:
        about = {"seed": task.seed, "held_out": task.seed < FIRST_TRAINING_SEED, "instruction": task.instruction}
        result = about | {"trial": one.name, "invented": one.invented} | result
        if found.screen:
            name = result["screen"] = f"screens/{task.id}-{task.seed}-{index}.png"
            (folder / "screens").mkdir(exist_ok=True)
            await asyncio.to_thread(write_atomic, folder / name, found.screen.png, durable=False)
    on_each()
    return result


def _details(found: Finding) -> Entry:
    details = {"note": found.note, "fault": found.fault, "lost": found.lost, "turns": len(found.actions)}
    return {name: value for name, value in details.items() if value}


def _conclude(entry: Entry, task: Task, results: list[Entry], *, can_prove: bool) -> None:
    wrong = [result for result in results if result["verdict"] != CLEAN]
    if not task.template:
        entry["audit"] = results[0]
        entry["issues"] += [f"audit: it {one['verdict']} ({one.get('fault') or one['score']})" for one in wrong]
        return
    reported: set[str] = set()
    for result in wrong:
        reason = result.get("fault") or result.get("note") or f"it scored {result['score']:g}"
        # A near miss shares the expert's steps, and so gets lost where the expert did.
        if result["trial"] not in reported and not (result.get("lost") and reason in reported):
            entry["issues"].append(f"audit: {result['verdict']}: {result['trial']}, seed {result['seed']}: {reason}")
        reported |= {result["trial"], reason}
    passed = CLEAN if can_prove else UNPROVEN
    entry["audit"] = {
        "verdict": wrong[0]["verdict"] if wrong else passed,
        "score": results[0]["score"],
        "desktop": results[0]["desktop"],
        "trials": results,
    }


def write_page(folder: Path, templates: list[Entry]) -> Path | None:
    if not templates:
        return None
    template = jinja2.Template(Path(__file__).with_name("tasks.html").read_text("utf-8"), autoescape=True)
    page = folder / "tasks.html"
    write_atomic(page, template.render(templates=templates), durable=False)
    return page
