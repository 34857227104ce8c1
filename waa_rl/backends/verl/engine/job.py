"""The run that an engine process belongs to."""

import logging
import os
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from waa_rl.backends.verl.layout import FORMAT, LAUNCHER, MARK, Layout
from waa_rl.config.parse import parse_config
from waa_rl.config.schema import Config
from waa_rl.files import check_format, read_json
from waa_rl.tracking.run import Run


class Stopped(Exception):
    """The run was asked to stop, and did so between updates."""


@dataclass(frozen=True)
class Job:
    config: Config
    layout: Layout
    run: Run


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        mark = MARK if LAUNCHER in os.environ else ""
        text = f"{'warning: ' if record.levelno >= logging.WARNING else ''}{record.getMessage()}"
        return "\n".join(mark + line for line in text.splitlines())


@cache
def enter(run: str) -> Job:
    """Also gives this process the user's working directory and classes, and our logging."""
    layout = Layout(Path(run))
    stored = read_json(layout.settings)
    check_format(stored.get("format"), FORMAT, layout.settings)
    os.chdir(stored["cwd"])
    sys.path.append(stored["cwd"])
    handler, logger = logging.StreamHandler(sys.stdout), logging.getLogger("waa_rl")
    handler.setFormatter(_Formatter())
    logger.handlers, logger.propagate = [handler], False
    logger.setLevel(logging.INFO)
    config = parse_config(stored["config"])
    return Job(config, layout, Run(layout.run, config))
