# @package _global_
defaults:
  - /linux_defaults@env
  - _self_

env:
  _target_: waa_rl.envs.linux.LinuxEnv

trainer:
  steps: 60
  tasks_per_step: 4
  save_every: 5
  eval_every: 30
  eval_episodes: 74

record:
  groups_per_step: 1
  max_mb: 500
