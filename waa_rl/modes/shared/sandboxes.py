"""What the modes need that look into an application's sandbox."""

from waa_rl.config.schema import Config
from waa_rl.envs.linux import LinuxEnv
from waa_rl.errors import UserError


def local_sandboxes(config: Config) -> LinuxEnv:
    if not isinstance(config.env, LinuxEnv):
        raise UserError(f"mode={config.mode} reads an application's state in its sandbox. Add env=linux.")
    if config.launch.name != "local":
        raise UserError(f"mode={config.mode} runs on this machine. Leave launch={config.launch.name} out.")
    return config.env
