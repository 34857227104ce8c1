"""The trainer that needs nothing but torch, transformers and peft."""

from waa_rl.backends.standalone.daemon import RolloutDaemon
from waa_rl.backends.standalone.objective import TokenBatch
from waa_rl.backends.standalone.trainer import Trainer

__all__ = ["RolloutDaemon", "TokenBatch", "Trainer"]
