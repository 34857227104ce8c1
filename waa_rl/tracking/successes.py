"""Stored successes, for replay: one zip file for each task, which stays on the disk until it is needed."""

import io
import json
import logging
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from waa_rl.actions.layouts import reasoning_of
from waa_rl.actions.prompt import Prompt
from waa_rl.actions.types import from_record, to_record
from waa_rl.episode import POLICY, Episode, Observation, Reply, Task, Turn, screens_shown
from waa_rl.files import check_format, write_atomic
from waa_rl.tracking.checkpoint_files import MANIFEST, checkpoints

log = logging.getLogger(__name__)

FORMAT = 1
_RECORD = "episode.json"


def _key(task: Task) -> str:
    return f"{task.id}/{task.seed}"


def _tuples(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in fields.items()}


class SuccessStore:
    def __init__(self, run: Path, max_bytes: float) -> None:
        self._run, self._folder, self._max_bytes = run, run / "replay", max_bytes
        self._names: dict[str, str] = {}  # the file of each task's success, oldest first
        self._sizes = {path.name: path.stat().st_size for path in self._folder.glob("*.zip")}

    def state_dict(self) -> dict[str, Any]:
        return {"successes": dict(self._names)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._names = dict(state.get("successes", {}))

    def put(self, episode: Episode, step: int, number: int) -> None:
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
        record = {"format": FORMAT, "reward": episode.reward, "ending": episode.ending, "desktop": episode.desktop}
        content, name = io.BytesIO(), f"{step:06}_{number}.zip"
        with zipfile.ZipFile(content, "w") as archive:
            archive.writestr(_RECORD, json.dumps(record | {"turns": turns}))
            for place, turn in enumerate(episode.turns):
                archive.writestr(f"{place}.png", turn.observation.png)
        self._folder.mkdir(exist_ok=True)
        write_atomic(self._folder / name, content.getvalue(), durable=False)
        self.forget(episode.task)
        self._names[_key(episode.task)], self._sizes[name] = name, len(content.getvalue())
        excess = sum(self._sizes.get(kept, 0) for kept in self._names.values()) - self._max_bytes
        while excess > 0 and self._names:
            excess -= self._sizes.get(self._names.pop(next(iter(self._names))), 0)

    def forget(self, task: Task) -> None:
        self._names.pop(_key(task), None)

    def get(self, task: Task) -> Episode | None:
        if _key(task) not in self._names:
            return None
        path = self._folder / self._names[_key(task)]
        try:
            with zipfile.ZipFile(path) as archive:
                record = json.loads(archive.read(_RECORD))
                check_format(record.get("format"), FORMAT, path)
                turns: list[Turn] = []
                for place, turn in enumerate(record["turns"]):
                    turns.append(_turn(turn, archive.read(f"{place}.png"), turns))
        except (OSError, KeyError, ValueError, zipfile.BadZipFile) as error:
            log.warning("The stored success of %s is lost (%s: %s). Training goes on without it.", task.id, path, error)
            self.forget(task)
            return None
        return Episode(task, tuple(turns), record["reward"], record["ending"], record["desktop"], replayed=True)

    def prune(self) -> None:
        """Delete the files that neither the run nor any of its checkpoints names."""
        if not self._sizes:
            return
        wanted = set(self._names.values())
        for checkpoint in checkpoints(self._run):
            with suppress(OSError, KeyError, ValueError):  # a damaged one will not be resumed from
                wanted |= set(json.loads((checkpoint / MANIFEST).read_bytes())["state"]["successes"].values())
        for name in self._sizes.keys() - wanted:
            (self._folder / name).unlink(missing_ok=True)
            del self._sizes[name]


def _turn(record: dict[str, Any], png: bytes, before: list[Turn]) -> Turn:
    pointer = record["pointer"] and tuple(record["pointer"])
    seen = Observation(png, pointer=pointer, volatile=[tuple(box) for box in record["volatile"]])
    action = record["action"] and from_record(record["action"])
    prompt, reply = Prompt.from_record(record["prompt"]), Reply(**_tuples(record["reply"]))
    actor, earlier = record.get("actor", POLICY), screens_shown(prompt, before)
    return Turn(seen, prompt, reply, action, record["problem"], actor, reasoning_of(reply.text), earlier)
