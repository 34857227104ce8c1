"""Desktops, and the pool that leases each to one episode at a time."""

from waa_rl.envs.base import Desktop, Env, TaskSet

__all__ = ["Desktop", "Env", "TaskSet"]
