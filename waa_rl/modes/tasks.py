"""`mode=tasks`: what is known against each task and, with `tasks.audit`, what it pays for doing nothing."""

import asyncio
from collections import Counter
from typing import Any

from waa_rl.config.schema import Config
from waa_rl.envs.leaks import idle_score
from waa_rl.envs.pool import Pool
from waa_rl.episode import Fault, Task
from waa_rl.files import write_json
from waa_rl.tracking.console import progress, say
from waa_rl.tracking.run_directory import FORMAT, RunDirectory


async def list_tasks(config: Config, directory: RunDirectory) -> None:
    env, path = config.env, directory.path / "tasks.json"
    catalogue = env.catalogue()
    splits = {}
    if (env.task_ids or env.eval_task_ids) and (chosen := env.local_tasks()):
        splits = {task.id: "train" for task in chosen.train} | {task.id: "held_out" for task in chosen.held_out}
    entries: dict[str, dict[str, Any]] = {}
    for task, known in catalogue:
        head = {"format": FORMAT, "id": task.id, "instruction": task.instruction, "domain": task.domain}
        entries[task.id] = head | {"infeasible": task.infeasible, "selected": splits.get(task.id)} | known
    try:
        if config.tasks.audit:
            await _audit(config, [task for task, _ in catalogue if task.id in splits or not splits], entries)
    finally:  # an audit of every stock task takes an hour, so one that is cut short keeps what it found
        write_json(path, list(entries.values()))
    for entry in entries.values():
        say(f"{entry['domain']}/{entry['id']}  {' '.join(entry['instruction'].split())[:100]}")
        for issue in entry["issues"]:
            say(f"    - {issue}", "yellow")
    say(
        f"{len(entries)} tasks, {sum(not entry['issues'] for entry in entries.values())} with nothing against them.",
        "bold",
    )
    if verdicts := Counter(entry["audit"]["verdict"] for entry in entries.values() if "audit" in entry):
        say("Audit: " + ", ".join(f"{count} {verdict}" for verdict, count in sorted(verdicts.items())) + ".", "bold")
    say(f"Details: {path}")


async def _audit(config: Config, tasks: list[Task], entries: dict[str, dict[str, Any]]) -> None:
    async def audit(task: Task) -> None:
        entry = entries[task.id]
        found: dict[str, Any]
        for _ in range(config.env.retries + 1):
            try:
                async with pool.lease(None) as slot:
                    score = await idle_score(slot.desktop, task)
            except Fault as fault:
                found = {"verdict": "cannot be scored", "score": None, "fault": str(fault), "desktop": fault.desktop}
            else:
                found = {
                    "verdict": "pays for nothing" if score else "clean",
                    "score": score,
                    "desktop": slot.desktop.name,
                }
                break
        entry["audit"] = found
        if found["verdict"] != "clean":
            entry["issues"].append(f"audit: it {found['verdict']} ({found.get('fault') or found['score']})")

    async with Pool(config.env) as pool:
        await pool.check()
        audits = [asyncio.create_task(audit(task)) for task in tasks]
        try:
            with progress("audit", len(tasks)) as show:
                for done, finished in enumerate(asyncio.as_completed(audits), 1):
                    await finished
                    show(done, "")
        finally:
            for unfinished in audits:
                unfinished.cancel()
            await asyncio.gather(*audits, return_exceptions=True)
