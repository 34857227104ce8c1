"""Windows Agent Arena VMs, over HTTP."""

from waa_rl.envs.waa.env import WaaEnv

__all__ = ["WaaEnv"]
