"""An episode as plain JSON, and back. Records, archives and the demonstrations of a remote job all use this form."""

import math
from collections.abc import Callable, Mapping
from dataclasses import asdict, fields, replace
from typing import Any

from waa_rl.actions import types as a
from waa_rl.actions.prompt import Prompt
from waa_rl.episode import Episode, Observation, Reply, Task, Turn, screens_shown

_NO_PROMPT = Prompt("", "", (0, 0))


def task_record(task: Task) -> dict[str, Any]:
    return {"id": task.id, "instruction": task.instruction, "domain": task.domain, "seed": task.seed}


def to_record(episode: Episode, store: Callable[[Observation], str], *, exact: bool = False) -> dict[str, Any]:
    """`store` keeps a screenshot and returns its name. An `exact` record holds all that learning from it takes."""
    return {
        "task": task_record(episode.task),
        "reward": None if math.isnan(episode.reward) else episode.reward,
        "note": episode.note,
        "ending": episode.ending,
        "replayed": episode.replayed,
        "desktop": episode.desktop,
        "seconds": round(episode.seconds, 3),
        "screen": store(episode.last) if episode.last else None,
        "turns": [_turn_record(turn, store, exact) for turn in episode.turns],
    }


def _turn_record(turn: Turn, store: Callable[[Observation], str], exact: bool) -> dict[str, Any]:
    record = {
        "screen": store(turn.observation),
        "prompt": turn.prompt.transcript(),
        **asdict(turn.reply),
        "action": a.to_record(turn.action) if turn.action else None,
        "problem": turn.problem,
        "actor": turn.actor,
        "reasoning": turn.reasoning,
    }
    if exact:
        seen = turn.observation
        record["exact"] = {"prompt": asdict(turn.prompt), "cursor": seen.cursor, "volatile": seen.volatile}
    return record


def from_record(record: Mapping[str, Any], load: Callable[[str], Observation], task: Task | None = None) -> Episode:
    """`load` gives the screenshot of a name. `task` replaces the record's, which lacks what sets the task up."""
    turns: list[Turn] = []
    for stored in record["turns"]:
        turns.append(_turn(stored, load(stored["screen"]), turns))
    return Episode(
        task or Task(**record["task"]),
        tuple(turns),
        math.nan if record["reward"] is None else record["reward"],
        last=load(record["screen"]) if record["screen"] else None,
        **{name: record[name] for name in ("ending", "desktop", "seconds", "replayed", "note")},
    )


def _turn(record: Mapping[str, Any], seen: Observation, before: list[Turn]) -> Turn:
    prompt = _NO_PROMPT
    if exact := record.get("exact"):
        prompt = Prompt.from_record(exact["prompt"])
        seen.cursor = tuple(exact["cursor"]) if exact["cursor"] else None
        seen.volatile = tuple(map(tuple, exact["volatile"]))
    reply = {field.name: record[field.name] for field in fields(Reply)}
    reply |= {name: tuple(reply[name]) for name in ("token_ids", "logprobs")}
    reply["places"] = {name: tuple(point) for name, point in reply["places"].items()}
    action = a.from_record(record["action"]) if record["action"] else None
    said = record["problem"], record["actor"], record["reasoning"]
    return Turn(seen, prompt, Reply(**reply), action, *said, screens_shown(prompt, before))


def as_demonstration(episode: Episode) -> Episode:
    """Without the words of the model that played it, so that a student puts each turn in its own."""

    def plain(turn: Turn) -> Turn:
        scripted = Turn.scripted(turn.observation, turn.action, turn.actor, turn.reasoning, turn.reply.places)
        return replace(scripted, problem=turn.problem) if turn.action else scripted  # It must still not be taught.

    turns = map(plain, episode.turns)
    return Episode(episode.task, tuple(turns), episode.reward, episode.ending, episode.desktop)
