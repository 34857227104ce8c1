"""Gives a run its copy of the tiny model. `launch.sh` runs this in our interpreter, which alone can build it."""

import json
import sys
from pathlib import Path

from waa_rl.backends.verl.layout import Layout
from waa_rl.errors import UserError
from waa_rl.tracking.checkpoint_files import checkpoints, find_adapter


def main(run: Path) -> None:
    if checkpoints(run):
        return
    from waa_rl.policy.tiny.cache import tiny_for_run

    adapter = json.loads(Layout(run).settings.read_text())["config"]["policy"]["lora_checkpoint"]
    tiny_for_run(run, find_adapter(adapter) if adapter else None)


if __name__ == "__main__":
    try:
        main(Path(sys.argv[1]))
    except UserError as error:
        sys.exit(f"error: {error}")
