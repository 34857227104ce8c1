"""What a finished run of experiments=learn_app is measured against. See also `night_controls.py NIGHT other`.

python benchmarks/learn_app_controls.py outputs/learn --teaching --shipped --model outputs/night --unseen outputs/other

Each control is an ordinary run in NIGHT/controls, and one that has finished is not run again.
"""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import Any

from common import run_once, settings_in

from waa_rl.authoring.discover.admitting import TEMPLATES
from waa_rl.authoring.discover.record import Record
from waa_rl.config.parse import parse_policy
from waa_rl.config.schema import Config
from waa_rl.envs.templates.library import SHIPPED
from waa_rl.modes.discover import check_discovery
from waa_rl.runs.evaluations import read_result
from waa_rl.runs.night import Night
from waa_rl.runs.run_directory import read_config

ENDLESS_EPOCHS = 100


def judge(config: Config, folder: Path) -> None:
    run_once(config, folder)
    outcomes = read_result(folder, 0).outcomes
    for title, is_search in (("without the route", True), ("the rest", False)):
        if solved := [one.success for one in outcomes if one.task.endswith("--search") == is_search]:
            print(f"{folder.name}, {title}: {sum(solved)} of {len(solved)}", flush=True)


def taught_for_longer(night: Night, folder: Path) -> Path:
    """The night's first teaching, which now also gets the time of the rounds and of RL."""
    config = settings_in(night.folder("teach"))
    hours = sum(night.stages[name].seconds for name in ("teach", "rounds", "rl")) / 3600
    trainer, sft = replace(config.trainer, max_hours=hours), replace(config.sft, epochs=ENDLESS_EPOCHS)
    run_once(replace(config, trainer=trainer, sft=sft), folder)
    return folder


def on_tasks(final: Config, episodes: int, **tasks: Any) -> Config:
    env = replace(check_discovery(final), eval_task_ids=[], **tasks)
    return replace(final, env=env, trainer=replace(final.trainer, eval_episodes=episodes))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("night", type=Path)
    parser.add_argument("--teaching", action="store_true", help="spend all the training time on the first teaching")
    parser.add_argument("--shipped", action="store_true", help="play the shipped templates of its applications")
    parser.add_argument("--model", type=Path, help="let the final model of this other night play the held-out effects")
    parser.add_argument("--unseen", type=Path, help="play this discovery of another application in env.apps")
    arguments = parser.parse_args()
    night = Night.read(arguments.night.resolve())
    final, out = settings_in(night.folder("final")), night.path / "controls"
    if arguments.teaching:
        policy = replace(final.policy, lora_checkpoint=str(taught_for_longer(night, out / "teach")))
        judge(replace(final, policy=policy), out / "teaching")
    if arguments.model:
        policy = parse_policy(read_config(Night.read(arguments.model.resolve()).folder("final"))["policy"])
        judge(replace(final, policy=policy), out / "model")
    if arguments.shipped:
        tasks = on_tasks(final, 0, templates=SHIPPED, task_ids=[]).env.local_tasks()
        ids = [task.id for task in (tasks.held_out if tasks else ()) if task.domain in final.discover.names]
        judge(on_tasks(final, len(ids), templates=SHIPPED, task_ids=ids), out / "shipped")
    if arguments.unseen:
        folder = arguments.unseen.resolve()
        ids = [one["id"] for one in Record.read(folder).templates if one["kind"] in ("route", "search")]
        judge(on_tasks(final, len(ids), templates=str(folder / TEMPLATES), task_ids=ids), out / "unseen")


if __name__ == "__main__":
    main()
