"""Applications. Each is one YAML file, whether we ship it or a user has written it."""

from waa_rl.envs.apps.app import App, NoiseFacts, OnWindows, Service, SettingsFacts
from waa_rl.envs.apps.reading import read_apps

__all__ = ["App", "NoiseFacts", "OnWindows", "Service", "SettingsFacts", "read_apps"]
