"""What each `mode` does. A mode imports its heavy parts only after the config has passed."""

import asyncio
from pathlib import Path

from waa_rl.config.plan import LOADS_MODEL
from waa_rl.config.schema import Config
from waa_rl.envs import TaskSet
from waa_rl.launch import remote
from waa_rl.modes.agents import check_agent
from waa_rl.modes.checks import check_backend, check_inputs
from waa_rl.modes.demonstrations import preview, read_ahead
from waa_rl.modes.fit import with_fitting_prompt
from waa_rl.modes.overnight import words
from waa_rl.modes.overnight.run import checked_recipe, overnight
from waa_rl.modes.own_model import with_own_model
from waa_rl.modes.own_prompt import stored_prompt
from waa_rl.modes.start import announce
from waa_rl.tracking.checkpoint_files import checkpoints
from waa_rl.tracking.console import say
from waa_rl.tracking.run import Run


def run(config: Config, folder: Path, given: list[str] | None = None, *, tasks: TaskSet | None = None) -> float | None:
    """Returns held-out success where the mode measures it, for Hydra's sweepers.

    `given` names the keys that the user set, which no stored run or memory estimate changes. None stands for all.
    `tasks` are those of the night that this run is a stage of.
    """
    if config.mode == "report":  # with no lock, so that it works on a live run
        from waa_rl.modes.report import report

        report(config, folder)
        return None
    if config.mode == "dashboard":
        from waa_rl.tracking.wandb_dashboard import create_dashboard

        create_dashboard(config.wandb, dry_run=config.dry_run)
        return None
    if config.mode == "compare":
        from waa_rl.modes.compare import compare

        compare(config, folder)
        return None
    if config.mode == "export":
        from waa_rl.modes.export import export

        export(config, folder, given or ())
        return None
    check_agent(config)
    config = with_own_model(config, folder)
    if given is not None and not checkpoints(folder) and not stored_prompt(config.policy):
        config = with_fitting_prompt(config, given)
    with Run(folder, config) as this:
        if not this.started:
            check_inputs(config)
        check_backend(config, folder)
        ahead = config.dry_run or config.launch.name != "local"
        dataset = read_ahead(this, config.env.local_tasks()) if ahead else None
        recipe = checked_recipe(this, config.env.local_tasks()) if ahead and config.mode == "overnight" else None
        if config.dry_run:
            announce(this, config.env.local_tasks(), dataset)
            if recipe:
                say(words.plan(recipe))
            if dataset:
                preview(this, dataset)
            if config.launch.name != "local":
                remote.describe(config, folder)
            say("Dry run: nothing was loaded or contacted.")
            return None
        if config.launch.name != "local":
            return remote.run_remotely(config, folder, given)
        if config.mode in LOADS_MODEL:
            this.claim()
        try:
            if config.mode == "overnight":
                return overnight(this, run)
            return asyncio.run(_dispatch(this, tasks))
        except asyncio.CancelledError:
            raise KeyboardInterrupt from None


async def _dispatch(run: Run, tasks: TaskSet | None) -> float | None:
    if run.config.mode == "serve":
        from waa_rl.modes.serve import serve

        await serve(run)
    elif run.config.mode == "tasks":
        from waa_rl.modes.tasks import list_tasks

        await list_tasks(run)
    elif run.config.mode == "collect":
        from waa_rl.modes.collect import collect

        await collect(run)
    elif run.config.mode == "act":
        from waa_rl.modes.act import act

        await act(run)
    elif run.config.mode == "validate":
        from waa_rl.modes.validate import validate

        await validate(run)
    else:
        from waa_rl.modes.learn import learn

        return await learn(run, tasks)
    return None
