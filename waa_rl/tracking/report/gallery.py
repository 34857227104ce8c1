"""The recorded episodes that a report shows."""

import base64
import io
import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote

from PIL import Image

from waa_rl.tracking.episodes import record_files, record_path, records_of, screen_path, thumbnail

T = TypeVar("T")

_EPISODE_FIELDS = ("task", "step", "split", "reward", "note", "ending", "replayed", "fault", "screen")
_TURN_FIELDS = ("screen", "action", "problem", "advantage")
_EVALUATED_SIDE_BY_SIDE = 8


class Side(NamedTuple):
    """One of two evaluations that are compared."""

    folder: Path
    step: int
    title: str
    prefix: str = ""
    """Tells the episodes of two runs apart."""


def ends_first(items: Sequence[T]) -> list[T]:
    """The last, the first, the middle, the quarters...: any start of this order covers the whole."""
    inner = sorted(range(1, len(items) - 1), key=lambda place: -(place & -place))
    return [items[place] for place in dict.fromkeys([len(items) - 1, 0, *inner])] if items else []


def _groups_of(path: Path) -> list[list[dict[str, Any]]]:
    """Those with the most to show first: differing rewards, or a fault."""
    groups = defaultdict(list)
    try:
        for record in records_of(path):
            groups[record["group"] // (_EVALUATED_SIDE_BY_SIDE if record["split"] == "eval" else 1)].append(record)
    except FileNotFoundError:  # a live run has just deleted it
        return []
    return sorted(groups.values(), key=lambda records: len({record.get("reward") for record in records}) == 1)


def _candidates(folder: Path, most: int) -> Iterator[list[dict[str, Any]]]:
    files = record_files(folder)
    evaluations = ends_first([path for path in files if path.stem.endswith("eval")])[:2]
    training = ends_first([path for path in files if not path.stem.endswith("eval")])
    read = [_groups_of(path) for path in [*training[:2], *evaluations, *training[2:]][:most]]
    for place in range(max(map(len, read), default=0)):
        yield from (groups[place] for groups in read if place < len(groups))


def embedded(image: Image.Image, size: tuple[int, int]) -> dict[str, Any]:
    """The thumbnail of a screenshot of `size`, as a page holds it."""
    content = io.BytesIO()
    image.save(content, "WEBP", lossless=image.width <= 256, quality=60, method=0)
    return {"size": size, "data": f"data:image/webp;base64,{base64.b64encode(content.getvalue()).decode()}"}


def _evaluated(side: Side) -> dict[str, dict[int, dict[str, Any]]]:
    """The first scored record of each variant, by task."""
    found: dict[str, dict[int, dict[str, Any]]] = defaultdict(dict)
    with suppress(FileNotFoundError):
        for record in records_of(record_path(side.folder, side.step, "eval")):
            if "reward" in record:
                found[record["task"]["id"]].setdefault(record["task"]["seed"], record)
    return found


class Gallery:
    """Screenshots are embedded until `max_bytes` are spent. The page links to the rest, where they lie."""

    def __init__(self, page: Path, max_bytes: float) -> None:
        self._page, self._room = page, max_bytes
        self._groups: list[dict[str, Any]] = []
        self._episodes: dict[str, dict[str, Any]] = {}
        self._pictures: dict[str, Any] = {}
        self._lines: dict[str, int] = {}  # of prompts, which mostly repeat those of the turn before
        self.pairs: dict[str, str] = {}
        """By task, the name of the group that shows it before and after."""

    def data(self) -> dict[str, Any]:
        return {"groups": self._groups, "episodes": self._episodes, "pictures": self._pictures, "lines": [*self._lines]}

    def add_pairs(self, before: Side, after: Side, changes: Mapping[str, float]) -> None:
        """For each task, the variant that moved furthest the way that the task did. The largest changes come first."""
        sides = _evaluated(before), _evaluated(after)
        for task in sorted(changes, key=lambda task: -abs(changes[task])):
            first, second = (side[task] for side in sides)
            gains = {seed: second[seed]["reward"] - first[seed]["reward"] for seed in first if seed in second}
            if gains:
                seed = max(gains, key=lambda seed: gains[seed] * changes[task] if changes[task] else -abs(gains[seed]))
                shown = [self._add(side, records[seed]) for side, records in ((before, first), (after, second))]
                name = self.pairs[task] = f"task-{task}"
                titles = [before.title, after.title]
                self._groups.append({"name": name, "split": "pair", "episodes": shown, "titles": titles})

    def add_groups(self, folder: Path, most: int) -> None:
        """Spread over the run."""
        groups = []
        for records in islice(_candidates(folder, most), most):
            step, split, side = records[0]["step"], records[0]["split"], Side(folder, records[0]["step"], "")
            places = Counter[tuple[int, bool]]()
            shown = []
            for record in records:
                shown.append(self._add(side, record, places[key := (record["group"], "fault" in record)]))
                places[key] += 1
            groups.append({"name": f"group-{shown[0]}", "step": step, "split": split, "episodes": shown})
        self._groups[:0] = sorted(groups, key=lambda group: (group["step"], group["split"] == "eval"))

    def _add(self, side: Side, record: dict[str, Any], place: int = 0) -> str:
        """Returns the episode's name, which is the same in every report of its run."""
        kind = "fault" if "fault" in record else "episode"
        name = f"{side.prefix}{record['split']}-{record['step']}-{record['group']}-{kind}-{place}"
        shown: dict[str, Any] = {field: record.get(field) for field in _EPISODE_FIELDS}
        if "fault" in record:
            shown |= {"screen": None, "turns": [{"screen": record["screen"], "text": record["message"]}]}
        else:
            shown["turns"] = list(map(self._turn, record["turns"]))
        for part in (shown, *shown["turns"]):
            if (digest := part["screen"]) and digest not in self._pictures:
                self._pictures[digest] = self._picture(side.folder, digest)
        self._episodes[name] = shown
        return name

    def _turn(self, turn: dict[str, Any]) -> dict[str, Any]:
        prompt = [self._lines.setdefault(line, len(self._lines)) for line in turn["prompt"].strip().splitlines()]
        return {field: turn[field] for field in _TURN_FIELDS} | {
            "text": turn["text"] or turn["reasoning"],
            "prompt": prompt,
        }

    def _picture(self, folder: Path, digest: str) -> dict[str, Any] | None:
        if self._room > 0:
            picture = embedded(*found) if (found := thumbnail(folder, digest)) else None
            self._room -= len(picture["data"]) if picture else 0
            return picture
        with suppress(OSError), Image.open(path := screen_path(folder, digest)) as image:
            return {"size": image.size, "data": quote(os.path.relpath(path, self._page))}
        return None
