"""`tasks.audit`: what each task pays for doing nothing and, for a template, for its expert and its near misses."""

import asyncio
from pathlib import Path
from typing import Any

from waa_rl.agents.expert import Expert
from waa_rl.concurrency import cancel_all
from waa_rl.config.schema import Config
from waa_rl.envs.base import checked_score
from waa_rl.envs.pool import Pool
from waa_rl.envs.templates.library import Trial
from waa_rl.episode import Fault, Observation, Task
from waa_rl.files import write_atomic
from waa_rl.rollout.play import EXPERT_LIMITS, play
from waa_rl.tracking.console import progress

Entry = dict[str, Any]

CLEAN, UNPROVEN = "clean", "unproven"


async def audit(config: Config, tasks: list[Task], entries: dict[str, Entry], folder: Path) -> None:
    """Adds each verdict to its entry as soon as it is known."""
    async with Pool(config.env) as pool:
        await pool.check()
        auditor = _Auditor(config, pool, folder)
        audits = [asyncio.create_task(auditor.audit(task, entries[task.id])) for task in tasks]
        try:
            with progress("audit", len(tasks)) as show:
                for done, finished in enumerate(asyncio.as_completed(audits), 1):
                    await finished
                    show(done, "")
        finally:
            await cancel_all(audits)


class _Auditor:
    def __init__(self, config: Config, pool: Pool, folder: Path) -> None:
        self._config, self._pool, self._folder = config, pool, folder

    async def audit(self, task: Task, entry: Entry) -> None:
        if task.template:
            return await self._prove(task, entry)
        found = await self._attempt(task, Trial("nothing"), keep_screen=False)
        verdict = _verdict(Trial("nothing"), found)
        entry["audit"] = {"verdict": verdict} | found
        if verdict != CLEAN:
            entry["issues"].append(f"audit: it {verdict} ({found.get('fault') or found['score']})")

    async def _prove(self, template: Task, entry: Entry) -> None:
        """Variants are taken from the training and held-out ones in turn."""
        config, trials = self._config, [Trial(**trial) for trial in entry["trials"]]
        results: list[Entry] = []
        for index in range(config.tasks.variants):
            number, held_out = config.seed * config.tasks.variants + index // 2, index % 2 == 1
            task = config.env.variant(template, number, held_out=held_out)
            about = {"seed": task.seed, "held_out": held_out, "instruction": task.instruction}
            found = await asyncio.gather(*(self._attempt(trial.of(task), trial) for trial in trials))
            for trial, one in zip(trials, found, strict=True):
                results.append(about | {"trial": str(trial), "verdict": _verdict(trial, one)} | one)
        wrong = [result for result in results if result["verdict"] != CLEAN]
        told: set[str] = set()
        for result in wrong:
            reason = result.get("fault") or result.get("note") or f"it scored {result['score']:g}"
            # A near miss shares the expert's steps, and so gets lost where the expert did.
            if result["trial"] not in told and not (result.get("lost") and reason in told):
                said = f"{result['verdict']}: {result['trial']}, seed {result['seed']}: {reason}"
                entry["issues"].append(f"audit: {said}")
            told |= {result["trial"], reason}
        proven = any(trial.should_pay for trial in trials)
        entry["audit"] = {
            "verdict": wrong[0]["verdict"] if wrong else CLEAN if proven else UNPROVEN,
            "score": results[0]["score"],
            "desktop": results[0]["desktop"],
            "trials": results,
        }

    async def _attempt(self, task: Task, trial: Trial, *, keep_screen: bool = True) -> Entry:
        for _ in range(self._config.env.retries + 1):
            try:
                found, screen = await (self._played(task) if trial.by == "expert" else self._untouched(task))
            except Fault as fault:
                found, screen = {"score": None, "fault": str(fault), "desktop": fault.desktop}, fault.frame
            else:
                break
        if screen and keep_screen:
            name = f"screens/{task.id}-{task.seed}-{str(trial).replace(' ', '-')}.png"
            (self._folder / "screens").mkdir(exist_ok=True)
            write_atomic(self._folder / name, screen.png, durable=False)
            found["screen"] = name
        return found

    async def _untouched(self, task: Task) -> tuple[Entry, Observation | None]:
        async with self._pool.lease(None) as slot:
            first = await slot.desktop.reset(task)
            return {"score": await checked_score(slot.desktop, task, None), "desktop": slot.desktop.name}, first

    async def _played(self, task: Task) -> tuple[Entry, Observation | None]:
        episode = await play(Expert(), task, self._pool, limits=EXPERT_LIMITS)
        found: Entry = {"score": episode.reward, "desktop": episode.desktop, "turns": len(episode.turns)}
        # Nothing has been awaited since the score, so the note is this episode's.
        note = next(desktop.score_note for desktop in self._pool.desktops if desktop.name == episode.desktop)
        if episode.ending in ("no_action", "max_steps"):
            found |= {"lost": True, "note": note or f"it found no way on after {len(episode.turns)} turns"}
        elif not episode.success:
            found["note"] = note
        return found, episode.turns[-1].observation if episode.turns else None


def _verdict(trial: Trial, found: Entry) -> str:
    if found["score"] is None:
        return "cannot be scored"
    if trial.should_pay:
        return CLEAN if found["score"] == 1 else "does not pay"
    if found["score"]:
        return "pays for nothing" if trial.by == "nothing" else "pays for a near miss"
    return "near miss not played" if found.get("lost") else CLEAN
