"""An episode as one zip file, with all that learning from it takes."""

import io
import json
import zipfile
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from waa_rl.actions.layouts import reasoning_of
from waa_rl.actions.prompt import Prompt
from waa_rl.actions.types import from_record, to_record
from waa_rl.episode import Episode, Observation, Reply, Task, Turn, screens_shown
from waa_rl.runs.migrate import FORMAT, upgraded

DAMAGE = OSError, KeyError, ValueError, zipfile.BadZipFile
"""What reading a damaged file raises."""
_RECORD, _LAST = "episode.json", "last.png"


def packed(episode: Episode, **more: object) -> bytes:
    turns = [
        {
            "pointer": turn.observation.pointer,
            "volatile": turn.observation.volatile,
            "prompt": asdict(turn.prompt),
            "reply": asdict(turn.reply),
            "action": turn.action and to_record(turn.action),
            "problem": turn.problem,
            "actor": turn.actor,
        }
        for turn in episode.turns
    ]
    record = {name: getattr(episode, name) for name in ("reward", "ending", "desktop", "seconds", "note")}
    record["fingerprint"] = episode.task.fingerprint
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr(_RECORD, json.dumps({"format": FORMAT, **record, **more, "turns": turns}))
        for place, turn in enumerate(episode.turns):
            archive.writestr(f"{place}.png", turn.observation.png)
        if episode.last:
            archive.writestr(_LAST, episode.last.png)
    return content.getvalue()


def read_record(path: Path) -> dict[str, Any]:
    with zipfile.ZipFile(path) as archive:
        record: dict[str, Any] = json.loads(archive.read(_RECORD))
    return upgraded("archive", record, path)


def read_episode(path: Path, task: Task) -> Episode:
    """Where the file names the variant that was played, that takes the place of `task`'s."""
    record, turns = read_record(path), list[Turn]()
    task = replace(task, **record.get("variant", {}))
    with zipfile.ZipFile(path) as archive:
        for place, turn in enumerate(record["turns"]):
            turns.append(_turn(turn, archive.read(f"{place}.png"), turns))
        last = Observation(archive.read(_LAST)) if _LAST in archive.namelist() else None
    played = record["reward"], record["ending"], record["desktop"], record["seconds"]
    return Episode(task, tuple(turns), *played, last=last, note=record["note"])


def _tuples(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in fields.items()}


def _turn(record: dict[str, Any], png: bytes, before: list[Turn]) -> Turn:
    pointer = record["pointer"] and tuple(record["pointer"])
    seen = Observation(png, pointer=pointer, volatile=[tuple(box) for box in record["volatile"]])
    action = record["action"] and from_record(record["action"])
    prompt, reply = Prompt.from_record(record["prompt"]), Reply(**_tuples(record["reply"]))
    reply = replace(reply, places=_tuples(dict(reply.places)))
    actor, earlier = record["actor"], screens_shown(prompt, before)
    return Turn(seen, prompt, reply, action, record["problem"], actor, reasoning_of(reply.text), earlier)
