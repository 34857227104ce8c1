"""A run's demonstrations, read before any model loads: what is taken, the steps that it makes, and a page of it."""

import math
from dataclasses import replace
from typing import Any

from waa_rl.actions.types import to_record
from waa_rl.config.schema import Config
from waa_rl.data.demonstrations import Dataset, for_curriculum
from waa_rl.data.rehearsal import Rehearsal
from waa_rl.data.validation import Examples, split
from waa_rl.envs import TaskSet
from waa_rl.episode import Turn
from waa_rl.errors import named
from waa_rl.tracking.console import say
from waa_rl.tracking.episodes import THUMBNAIL
from waa_rl.tracking.report.gallery import embedded, ends_first
from waa_rl.tracking.report.page import write_demonstrations
from waa_rl.tracking.run import Run
from waa_rl.tracking.stored_settings import check_long_enough


def read_taught(run: Run, tasks: TaskSet) -> tuple[Dataset, Examples] | None:
    """None unless the run teaches from files. With `sft.epochs`, it sets the run's `trainer.steps`."""
    config, sft = run.config, run.config.sft
    if not config.taught_files:
        return None
    dataset = Dataset("sft.data", sft.data, config, tasks)
    examples = split(dataset, config)
    for tally in dataset.tallies:
        say(str(tally))
    if dataset.held_out:
        say(f"Held-out tasks are taught, as sft.held_out asks: {named(dataset.held_out)}.")
    if examples.held_out:
        say(f"{examples.held_out_episodes} episode(s) are kept from teaching, to judge it by (sft.validation).")
    elif sft.validation:
        say(f"sft.validation={sft.validation:g} of {len(dataset)} episode(s) is none, so all are taught.")
    if sft.epochs and config.mode == "sft":
        steps = math.ceil(sft.epochs * len(examples.taught) / sft.turns)
        check_long_enough(run.path, steps, f"sft.epochs={sft.epochs:g} makes {steps} steps")
        run.config = replace(config, trainer=replace(config.trainer, steps=steps))
    if not (config.dry_run and run.resumable):
        counts = {"taught_turns": len(examples.taught), "validation_episodes": examples.held_out_episodes}
        sources = [vars(tally) for tally in dataset.tallies]
        run.write("demonstrations.json", counts | {"held_out_tasks": sorted(dataset.held_out), "sources": sources})
    return dataset, examples


def read_ahead(run: Run, known: TaskSet | None) -> Dataset | None:
    """For a dry run, a remote launch and a night, which should find at once every mistake that a later job would."""
    tasks = known or TaskSet([], [])
    if run.config.mode in ("train", "overnight"):
        for_curriculum(run.config, tasks)
        Rehearsal(run.config, tasks)
    return found[0] if (found := read_taught(run, tasks)) else None


def preview(run: Run, dataset: Dataset) -> None:
    """Whole episodes from all over the data, within the limits of a report."""
    config, shown = run.config, dict[int, dict[str, Any]]()
    room = config.report.max_mb * 2**20
    for index in ends_first(range(len(dataset)))[: config.report.groups]:
        episode = dataset[index]
        turns = [_drawn(turn, config) for turn in episode.turns]
        room -= sum(len(turn["picture"]["data"]) for turn in turns)
        if room < 0 and shown:
            break
        place = dataset.recordings[index].place
        shown[index] = {"instruction": episode.task.instruction, "place": place, "turns": turns}
    tallies = list(map(str, dataset.tallies))
    page = write_demonstrations(run.path, tallies, [shown[index] for index in sorted(shown)])
    say(f"Each action of {len(shown)} episode(s), drawn on its screenshot: {page}")


def _drawn(turn: Turn, config: Config) -> dict[str, Any]:
    image, size = turn.observation.image, turn.observation.size
    image.thumbnail(THUMBNAIL)
    builder = config.policy.prompt_builder()
    reply = builder.demonstrated(turn.action, size, turn.reasoning, turn.reply.places) if turn.action else ()
    return {
        "picture": embedded(image, size),
        "action": turn.action and to_record(turn.action),
        "problem": "" if turn.teachable else turn.problem or "it is an invalid turn",
        "text": "".join(reply),
    }
