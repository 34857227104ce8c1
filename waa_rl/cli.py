"""The command: compose a config, convert it to dataclasses, check it, and dispatch on `mode`."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn, cast

import hydra
import yaml
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from waa_rl import modes
from waa_rl.config import compose
from waa_rl.config.given import given_keys
from waa_rl.config.parse import with_values
from waa_rl.console import log_to_console, say
from waa_rl.errors import UserError, explaining_disk
from waa_rl.launch.sweep import Sweep, wait_for_the_rest
from waa_rl.launch.sweep_job import finished_job, note_job, taking_its_turn
from waa_rl.preflight.checks import warn_of_ignored
from waa_rl.preflight.mode import Job
from waa_rl.runs.run_directory import read_summary
from waa_rl.runs.stopping import how_to_continue
from waa_rl.runs.subject import holds_evaluation
from waa_rl.signals import interruptible


def _resolved(composed: DictConfig) -> dict[str, Any]:
    try:
        return cast(dict[str, Any], OmegaConf.to_container(composed, resolve=True))
    except OmegaConfBaseException as error:
        cause = str(error).splitlines()[0]
        raise UserError(f"{error.full_key}: {cause}. To keep ${{...}} as text, write \\${{...}}.") from None


def _prepared(composed: DictConfig, folder: Path, *, has_finished: bool = False) -> Job:
    log_to_console()
    values, overrides = _resolved(composed), HydraConfig.get().overrides
    given = given_keys([*overrides.task, *(text for text in overrides.hydra if "hydra.searchpath=" in text)])
    job = modes.prepare(values, folder, given.keys, has_finished=has_finished)
    warn_of_ignored(job, given.asked_for)
    return job


@contextmanager
def _told_how_to_resume(job: Job) -> Iterator[None]:
    is_named = any(text.startswith("hydra.run.dir=") for text in HydraConfig.get().overrides.hydra)
    try:
        yield
    except BaseException as error:
        can_resume = job.config.launch.name == "local" and (
            job.mode.resumes(job.folder) or holds_evaluation(job.folder)
        )
        if can_resume and (not is_named or isinstance(error, KeyboardInterrupt)):
            say(f"Stopped. {how_to_continue(job.folder)}")
        raise


def _single(composed: DictConfig, folder: Path) -> float | None:
    try:
        if (launcher := HydraConfig.get().runtime.choices["hydra/launcher"]) != "basic":
            raise UserError(f"hydra/launcher={launcher} does nothing without -m. Add -m, even for one job.")
        job = _prepared(composed, folder)
        with _told_how_to_resume(job), explaining_disk():
            return job.mode.start(job)
    except UserError as error:
        _exit(error)  # or Hydra would print a line of its own
    finally:
        with suppress(OSError):  # Hydra makes the directory even for a config that is refused
            folder.rmdir()


def _in_sweep(composed: DictConfig, folder: Path) -> float | None:
    overrides = list(HydraConfig.get().overrides.task)
    finished = finished_job(folder, overrides)  # an evaluation has no checkpoint, and must not be played again
    note_job(folder, overrides)
    try:
        with explaining_disk():
            return _run_in_sweep(_prepared(composed, folder, has_finished=finished))
    except Exception as error:
        note_job(folder, overrides, str(error) or type(error).__name__)
        say(f"This job failed: {error}", "red")  # Hydra runs the other jobs, and raises it again at the end
        raise


def _run_in_sweep(job: Job) -> float | None:
    config = job.config
    if job.is_finished():
        say(f"{job.folder} has finished already.")
        result: float | None = read_summary(job.folder)["eval_after"]
        return result
    group = config.wandb.group or Path(HydraConfig.get().sweep.dir).name
    with taking_its_turn(with_values(config, {"wandb.group": group})) as seated:
        return job.mode.start(replace(job, config=seated))


def _job(composed: DictConfig) -> float | None:
    folder = Path(HydraConfig.get().runtime.output_dir)
    with interruptible():
        return (_in_sweep if HydraConfig.get().mode == RunMode.MULTIRUN else _single)(composed, folder)


def _exit(error: UserError) -> NoReturn:
    print(f"error: {error}", file=sys.stderr)
    sys.exit(error.exit_code)


def main() -> None:
    if sys.argv[1:] in (["--help"], ["-h"]):
        print(compose.help_text())
        return
    os.environ["HYDRA_FULL_ERROR"] = "1"  # so that errors reach the handlers below
    sys.argv[1:] = compose.with_implied(list(map(compose.as_typed, sys.argv[1:])))
    sys.path.append(str(Path.cwd()))  # for the user's own classes
    try:
        with explaining_disk():
            compose.register()
            hydra.main(str(compose.CONF), "config", version_base="1.3")(_job)()
    except UserError as error:
        _exit(error)
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        sys.exit(f"error: {compose.explain(error)}")
    except ValueError as error:
        if not str(error).startswith("Config group override"):  # the one mistake for which Hydra has no class
            raise
        sys.exit(
            "error: A group such as env or experiments takes the name of an option, and not null, true or a number. "
            "--help lists the options. Leave the group out to keep its default."
        )
    except RuntimeError as error:
        from submitit.core.utils import UncompletedJobError  # not above, where it would slow --help down

        if not isinstance(error, UncompletedJobError):
            raise
        wait_for_the_rest(error)
        sys.exit(
            f"error: A job was killed or cancelled: {str(error).splitlines()[0]}\n"
            f"The same command with hydra.sweep.dir={Sweep.folder} resumes what is left."
        )
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        if Sweep.folder:
            from waa_rl.report.writing import report_sweep

            report_sweep(Sweep.folder)
