"""A step's recorded episodes as a wandb table, one row for each."""

from itertools import islice
from pathlib import Path
from typing import Any

from PIL import ImageDraw

from waa_rl.actions.types import from_record, points_of
from waa_rl.tracking.episodes import records_of, thumbnail

_COLUMNS = ("step", "split", "task", "instruction", "reward", "ending", "replies", "screenshots")


def episode_table(folder: Path, step: int, most: int) -> Any:
    """None if the step recorded no episode."""
    import wandb

    rows = []
    for path in sorted(folder.glob(f"{step:06}_*.jsonl")):
        for record in islice((r for r in records_of(path) if r.get("replayed") is False), most):
            task, turns = record["task"], record["turns"]
            pictures = [wandb.Image(image, caption=turn["text"]) for turn in turns if (image := _marked(folder, turn))]
            outcome = record["reward"], record["ending"], "\n".join(turn["text"] for turn in turns)
            rows.append([step, record["split"], task["id"], task["instruction"], *outcome, pictures])
    return wandb.Table(list(_COLUMNS), rows) if rows else None


def _marked(folder: Path, turn: dict[str, Any]) -> Any:
    if (found := thumbnail(folder, turn["screen"])) is None:
        return None
    (image, size), action = found, turn["action"]
    for x, y in points_of(from_record(action)) if action else ():
        point = x * image.width / size[0], y * image.height / size[1]
        ImageDraw.Draw(image).circle(point, max(4, image.width / 60), outline="red", width=2)
    return image
