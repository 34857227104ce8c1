"""The embedded desktop."""

from waa_rl.envs.sim.env import SimEnv

__all__ = ["SimEnv"]
