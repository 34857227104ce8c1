"""The recorded groups that a report shows, spread over the run and within a size limit."""

import base64
import io
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from PIL import Image

from waa_rl.tracking.episodes import record_files, records_of, thumbnail

T = TypeVar("T")

_TURN_FIELDS = ("screen", "action", "problem", "advantage")
_EVALUATED_SIDE_BY_SIDE = 8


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
    training = ends_first([path for path in files if path.stem.endswith("train")])
    read = [_groups_of(path) for path in [*training[:2], *evaluations, *training[2:]][:most]]
    for place in range(max(map(len, read), default=0)):
        yield from (groups[place] for groups in read if place < len(groups))


def _picture(folder: Path, digest: str) -> dict[str, Any] | None:
    return embedded(*found) if (found := thumbnail(folder, digest)) else None


def embedded(image: Image.Image, size: tuple[int, int]) -> dict[str, Any]:
    """The thumbnail of a screenshot of `size`, as a page holds it."""
    content = io.BytesIO()
    image.save(content, "WEBP", lossless=image.width <= 256, quality=60, method=0)
    return {"size": size, "data": f"data:image/webp;base64,{base64.b64encode(content.getvalue()).decode()}"}


def _shown(record: dict[str, Any]) -> dict[str, Any]:
    if "fault" in record:
        turns = [{"screen": record["screen"], "text": record["message"]}]
        return {"task": record["task"], "fault": record["fault"], "turns": turns}
    turns = [
        {field: turn[field] for field in _TURN_FIELDS} | {"text": turn["text"] or turn["reasoning"]}
        for turn in record["turns"]
    ]
    return {field: record[field] for field in ("task", "reward", "ending", "replayed")} | {"turns": turns}


def gallery(folder: Path, most: int, max_bytes: float) -> dict[str, Any]:
    groups: list[dict[str, Any]] = []
    pictures: dict[str, Any] = {}
    for records in _candidates(folder, most):
        episodes = list(map(_shown, records))
        digests = {turn["screen"] for episode in episodes for turn in episode["turns"] if turn["screen"]}
        new = {digest: _picture(folder, digest) for digest in digests - pictures.keys()}
        max_bytes -= sum(len(picture["data"]) for picture in new.values() if picture)
        if len(groups) == most or max_bytes < 0:
            break
        pictures |= new
        groups.append({"step": records[0]["step"], "split": records[0]["split"], "episodes": episodes})
    return {"groups": sorted(groups, key=lambda group: (group["step"], group["split"] == "eval")), "pictures": pictures}
