# @package _global_
defaults:
  - /sim_defaults@env
  - _self_

env:
  _target_: waa_rl.envs.sim.SimEnv

trainer:
  steps: 280
  tasks_per_step: 8
  save_every: 20
  eval_every: 40
  eval_episodes: 300

record:
  groups_per_step: 1
  max_mb: 200
