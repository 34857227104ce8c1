"""The command: compose a config, convert it to dataclasses, check it, and dispatch on `mode`."""

import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

import hydra
import yaml
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from waa_rl import modes
from waa_rl.config import compose
from waa_rl.config.parse import parse_config
from waa_rl.errors import UserError
from waa_rl.modes.checks import check
from waa_rl.signals import interruptible
from waa_rl.tracking.console import log_to_console, say


def _resolved(composed: DictConfig) -> dict[str, Any]:
    try:
        return cast(dict[str, Any], OmegaConf.to_container(composed, resolve=True))
    except OmegaConfBaseException as error:
        cause = str(error).splitlines()[0]
        raise UserError(f"{error.full_key}: {cause}. To keep ${{...}} as text, write \\${{...}}.") from None


def _job(composed: DictConfig) -> float | None:
    folder = Path(HydraConfig.get().runtime.output_dir)
    try:
        config = parse_config(_resolved(composed))
        check(config)
        log_to_console()
        with interruptible():
            return modes.run(config, folder)
    except UserError as error:
        if HydraConfig.get().mode != RunMode.MULTIRUN:
            sys.exit(f"error: {error}")
        say(f"This job failed: {error}", "red")  # Hydra runs the other jobs, and raises it again at the end
        raise
    finally:
        with suppress(OSError):  # Hydra makes the directory even for a config that is refused
            folder.rmdir()


def main() -> None:
    os.environ["HYDRA_FULL_ERROR"] = "1"  # so that errors reach the handlers below
    sys.path.append(str(Path.cwd()))  # for the user's own classes
    try:
        compose.register()
        hydra.main(str(compose.ROOT / "conf"), "config", version_base="1.3")(_job)()
    except UserError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(error.exit_code)
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        sys.exit(f"error: {compose.explain(error)}")
    except KeyboardInterrupt:
        sys.exit(130)
