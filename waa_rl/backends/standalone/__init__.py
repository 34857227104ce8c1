"""The trainer that needs nothing but torch, transformers and peft."""

from waa_rl.backends.standalone.objective import TokenBatch
from waa_rl.backends.standalone.trainer import Trainer
from waa_rl.rollout.daemon import RolloutDaemon

__all__ = ["RolloutDaemon", "TokenBatch", "Trainer"]
