# @package _global_
launch:
  name: ssh

# Named after the command, so that the same command attaches to the same job.
hydra:
  run:
    dir: outputs/${launch.name}-${command_hash:${hydra.overrides.task}}
  sweep:
    dir: outputs/${launch.name}-${command_hash:${hydra.overrides.task}}
