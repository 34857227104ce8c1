"""One held-out episode of a finished night, by the starting model and by the final one, as a GIF.

python benchmarks/night_animation.py outputs/night files-rename docs/night.gif
"""

import argparse
import textwrap
from pathlib import Path
from typing import Any

from PIL import Image, ImageDraw, ImageFont

from waa_rl.actions.types import from_record, points_of
from waa_rl.runs.episodes import read_records, screen_path
from waa_rl.runs.night import Night

WIDTH, BAR, MILLISECONDS = 480, 28, 1300
FONT = "DejaVuSans.ttf", 15


def side(folder: Path, record: dict[str, Any], title: str, number: int, width: int) -> Image.Image:
    """The screen of that turn with its reply, or the last screen with the outcome."""
    turn = record["turns"][number] if number < len(record["turns"]) else None
    screen = Image.open(screen_path(folder, (turn or record)["screen"])).convert("RGB")
    for x, y in points_of(from_record(turn["action"])) if turn and turn["action"] else ():
        ImageDraw.Draw(screen).ellipse((x - 14, y - 14, x + 14, y + 14), outline="red", width=4)
    height = width * screen.height // screen.width
    panel = Image.new("RGB", (width, height + BAR), "white")
    panel.paste(screen.resize((width, height), Image.Resampling.LANCZOS))
    said = turn["text"] if turn else "solved" if record["reward"] else "not solved"
    caption = textwrap.shorten(f"{title}: {said}", width * 56 // WIDTH, placeholder="...")
    ImageDraw.Draw(panel).text((6, height + 5), caption, "black", ImageFont.truetype(*FONT))
    return panel


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("night", type=Path)
    parser.add_argument("task", help="its first variant that the final model solved is shown")
    parser.add_argument("gif", type=Path)
    parser.add_argument("--alone", action="store_true", help="show only the final model, twice as wide")
    arguments = parser.parse_args()
    first, last = (Night.read(arguments.night).folder(name) / "episodes" for name in ("start", "final"))
    after = next(r for r in read_records(last) if r["task"]["id"] == arguments.task and r.get("reward"))
    before = next(r for r in read_records(first) if r["task"] == after["task"] and "reward" in r)
    shown = [(last, after, "The model")] if arguments.alone else [(first, before, "Before"), (last, after, "After")]
    width, frames = 2 * WIDTH // len(shown), []
    for number in range(max(len(record["turns"]) for _, record, _ in shown) + 1):
        panels = [side(*one, number, width) for one in shown]
        frames.append(frame := Image.new("RGB", (len(panels) * (width + 8) - 8, panels[0].height + BAR), "white"))
        ImageDraw.Draw(frame).text((6, 5), after["task"]["instruction"], "black", ImageFont.truetype(*FONT))
        for place, panel in enumerate(panels):
            frame.paste(panel, (place * (width + 8), BAR))
    frames[0].save(arguments.gif, save_all=True, append_images=frames[1:], duration=MILLISECONDS, loop=0)


if __name__ == "__main__":
    main()
