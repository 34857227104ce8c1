"""MiniWoB++, a public benchmark of small web tasks, in Chromium."""

from waa_rl.envs.miniwob.env import MiniWobEnv

__all__ = ["MiniWobEnv"]
