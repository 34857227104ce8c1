"""What each `mode` does. A mode imports its heavy parts only after the config has passed."""

import asyncio
from pathlib import Path

from waa_rl.config.schema import Config
from waa_rl.launch import remote
from waa_rl.modes.checks import check_backend, check_inputs
from waa_rl.modes.start import announce
from waa_rl.tracking.console import say
from waa_rl.tracking.run_directory import RunDirectory


def run(config: Config, folder: Path) -> float | None:
    """Returns held-out success where the mode measures it, for Hydra's sweepers."""
    if config.mode == "report":  # with no lock, so that it works on a live run
        from waa_rl.modes.report import report

        report(config, folder)
        return None
    if config.mode == "dashboard":
        from waa_rl.tracking.wandb_dashboard import create_dashboard

        create_dashboard(config.wandb, dry_run=config.dry_run)
        return None
    with RunDirectory(folder, config) as directory:
        if not directory.started:
            check_inputs(config)
        check_backend(config, folder)
        if config.dry_run:
            announce(config, config.env.local_tasks(), directory)
            if config.launch.name != "local":
                remote.describe(config, folder)
            say("Dry run: nothing was loaded or contacted.")
            return None
        if config.launch.name != "local":
            return remote.run_remotely(config, folder)
        try:
            return asyncio.run(_dispatch(config, directory))
        except asyncio.CancelledError:
            raise KeyboardInterrupt from None


async def _dispatch(config: Config, directory: RunDirectory) -> float | None:
    if config.mode == "serve":
        from waa_rl.modes.serve import serve

        await serve(config, directory)
    elif config.mode == "tasks":
        from waa_rl.modes.tasks import list_tasks

        await list_tasks(config, directory)
    elif config.mode == "validate":
        from waa_rl.modes.validate import validate

        await validate(config, directory)
    else:
        from waa_rl.modes.learn import learn

        return await learn(config, directory)
    return None
