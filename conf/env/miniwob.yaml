# @package _global_
defaults:
  - /miniwob_defaults@env
  - _self_

env:
  _target_: waa_rl.envs.miniwob.MiniWobEnv

trainer:
  steps: 100
  tasks_per_step: 6
  save_every: 10
  eval_every: 50
  eval_episodes: 150

record:
  groups_per_step: 1
  max_mb: 200
