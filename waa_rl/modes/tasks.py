"""`mode=tasks`: what is known against each task and, with `tasks.audit`, what it pays for."""

import asyncio
from collections import Counter

from waa_rl.authoring.audit import Entry, audit, write_page
from waa_rl.authoring.trials import CLEAN
from waa_rl.console import say
from waa_rl.errors import UserError, named
from waa_rl.files import write_json
from waa_rl.modes.shared.running import RunMode
from waa_rl.preflight.mode import Job
from waa_rl.runs.migrate import FORMAT
from waa_rl.runs.run import Run


class Tasks(RunMode):
    reads = "tasks", "env", "seed", "launch", "hardware"

    def execute(self, job: Job, run: Run) -> None:
        asyncio.run(list_tasks(run))


async def list_tasks(run: Run) -> None:
    config = run.config
    env, path = config.env, run.path / "tasks.json"
    catalogue = env.catalogue()
    splits = {}
    if (env.task_ids or env.eval_task_ids) and (chosen := env.local_tasks()):
        splits = {task.id: "held_out" for task in chosen.held_out} | {task.id: "train" for task in chosen.train}
    entries: dict[str, Entry] = {}
    for task, known in catalogue:
        head = {"format": FORMAT, "id": task.id, "instruction": task.instruction, "domain": task.domain}
        entries[task.id] = head | {"infeasible": task.infeasible, "selected": splits.get(task.id)} | known
    try:
        if config.tasks.audit:
            await audit(config, [task for task, _ in catalogue if task.id in splits or not splits], entries, run.path)
    finally:  # an audit of every stock task takes an hour, so one that is cut short keeps what it found
        write_json(path, list(entries.values()))
        page = write_page(run.path, [entry for entry in entries.values() if "trials" in entry.get("audit", ())])
    for entry in entries.values():
        say(f"{entry['domain']}/{entry['id']}  {' '.join(entry['instruction'].split())[:100]}")
        for issue in entry["issues"]:
            say(f"    - {issue}", "yellow")
    without_issues = sum(not entry["issues"] for entry in entries.values())
    say(f"{len(entries)} task(s), {without_issues} with nothing against them.", "bold")
    if outcomes := Counter(entry["audit"]["verdict"] for entry in entries.values() if "audit" in entry):
        say("Audit: " + ", ".join(f"{count} {outcome}" for outcome, count in sorted(outcomes.items())) + ".", "bold")
    say(f"Details: {path}")
    if page:
        say(f"Screens: {page}")
    if unclean := [name for name, entry in entries.items() if "audit" in entry and entry["audit"]["verdict"] != CLEAN]:
        raise UserError(f"The audit is not clean for {named(unclean)}. The lines above say why.")


MODE = Tasks()
