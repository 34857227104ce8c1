"""Reinforcement learning for vision-language desktop agents. docs/reference/extending.md lists the public names."""

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from waa_rl.api.agent import TrainedAgent

__version__ = "0.1.0"


def load_agent(path: str | os.PathLike[str], *, gpu: bool | None = None) -> "TrainedAgent":
    """The agent in an exported model, a checkpoint or a run directory. It takes a GPU if there is one, unless told."""
    from waa_rl.api import agent  # which brings in torch

    return agent.load(path, gpu)
