"""The user's own X display, or any VNC server, for `mode=act`."""

from waa_rl.envs.own_desktop.env import OwnDesktopEnv

__all__ = ["OwnDesktopEnv"]
