"""Sharing desktops among episodes and processes: leases, health, restores and leaks."""

from waa_rl.envs.pool.meter import Usage
from waa_rl.envs.pool.pool import AGENT_FAULT, NoDesktops, Pool

__all__ = ["AGENT_FAULT", "NoDesktops", "Pool", "Usage"]
