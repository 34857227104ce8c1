"""One evaluation: play it, record it, and write its scores to `eval.json`."""

from typing import Any

from waa_rl.backends.standalone.daemon import RolloutDaemon
from waa_rl.files import write_json
from waa_rl.tracking.episodes import EpisodeStore
from waa_rl.tracking.run_directory import FORMAT, RunDirectory
from waa_rl.tracking.scores import tally


async def evaluate(daemon: RolloutDaemon, directory: RunDirectory, store: EpisodeStore, step: int) -> dict[str, Any]:
    config, tasks = daemon.config, daemon.tasks
    groups = await daemon.evaluate(tasks.held_out or tasks.train)
    limit = None if config.mode == "eval" else config.record.groups_per_step
    store.record(step, "eval", groups if limit is None else groups[: limit * config.algo.group_size])
    scores = tally(groups)
    write_json(
        directory.path / "eval.json", {"format": FORMAT, "step": step, "held_out": bool(tasks.held_out)} | scores
    )
    return scores
