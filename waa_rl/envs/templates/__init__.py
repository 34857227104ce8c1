"""Task templates: one YAML file yields any number of variants of a task, for `env=linux` and `env=waa`."""

from waa_rl.envs.templates.env import TemplateEnv
from waa_rl.envs.templates.steps import Step, Target
from waa_rl.envs.templates.variant import Variant

__all__ = ["Step", "Target", "TemplateEnv", "Variant"]
