"""Real Linux applications, each episode in a sandbox of its own."""

from waa_rl.envs.linux.desktop import LinuxDesktop
from waa_rl.envs.linux.env import LinuxEnv
from waa_rl.envs.linux.widgets import Widget

__all__ = ["LinuxDesktop", "LinuxEnv", "Widget"]
