"""What the evaluation in a directory measures, so that only the same command goes on with it."""

import logging
from itertools import count
from pathlib import Path
from typing import Any

from waa_rl.config.parse import as_values
from waa_rl.config.schema import TINY, Config, PolicyConfig
from waa_rl.files import check_format, read_json, write_json
from waa_rl.tracking.checkpoint_files import MANIFEST, find_adapter, find_model
from waa_rl.tracking.run_directory import EVALUATIONS, FORMAT, flat
from waa_rl.tracking.secrets import without_secrets
from waa_rl.tracking.split import named

log = logging.getLogger(__name__)

_SUBJECT = f"{EVALUATIONS}/subject.json"
_OF_AN_EVALUATION = (
    *(EVALUATIONS, "episodes", "results", "config.yaml", "plan.txt", "prompt.txt", "wandb_id"),
    *("summary.json", "eval.json", "benchmark.json", "report.html"),
)


def _weights(policy: PolicyConfig) -> list[str]:
    """A run directory stands for its newest checkpoint, so the same setting can name other weights tomorrow."""
    folders = [] if policy.model == TINY else [Path(find_model(policy.model))]
    folders += [find_adapter(policy.lora_checkpoint)] if policy.lora_checkpoint else []
    marks = []
    for folder in filter(Path.is_dir, folders):
        if (folder / MANIFEST).is_file():
            marks.append(str(read_json(folder / MANIFEST).get("seal")))
        else:
            files = ((path.name, path.stat()) for path in sorted(folder.glob("*.safetensors")))
            marks += [f"{name} {found.st_size} {found.st_mtime:.0f}" for name, found in files]
    return marks


def holds_evaluation(run: Path) -> bool:
    return any(path.stat().st_size for path in (run / EVALUATIONS).glob("*.jsonl"))


def claim(run: Path, config: Config) -> bool:
    """For a directory with no checkpoint. True if its scored episodes are this command's; others are moved aside."""
    ours: dict[str, Any] = dict(flat(without_secrets(as_values(config, operational=False))))
    del ours["trainer.eval_episodes"]  # more of them extend an evaluation
    ours["the weights"] = _weights(config.policy) if config.mode in ("train", "sft", "eval") else []
    if holds_evaluation(run):
        path = run / _SUBJECT
        stored: dict[str, Any] = read_json(path) if path.exists() else {"format": FORMAT, "settings": {"mode": None}}
        check_format(stored.get("format"), FORMAT, path)
        if not (changed := [key for key, value in stored["settings"].items() if ours.get(key, value) != value]):
            return True
        aside = next(place for number in count(1) if not (place := run / "earlier" / str(number)).exists())
        aside.mkdir(parents=True)
        for name in reversed(_OF_AN_EVALUATION):  # the scores last, so that a kill here ends in another move
            if (run / name).exists():
                (run / name).rename(aside / name)
        log.warning("%s held an evaluation that differs in %s. It is kept in %s.", run, named(changed), aside)
    if config.mode in ("train", "sft", "eval") and config.trainer.eval_episodes:
        (run / EVALUATIONS).mkdir(exist_ok=True)
        write_json(run / _SUBJECT, {"format": FORMAT, "settings": ours})
    return False
