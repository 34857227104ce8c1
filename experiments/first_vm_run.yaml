# @package _global_
# About an hour and a half on one VM and a g5.xlarge. It shows whether any group has differing rewards.
defaults:
  - override /hardware: g5_xlarge

algo:
  group_size: 4

trainer:
  steps: 10
  tasks_per_step: 1
  eval_episodes: 2
  stop_after_flat: 6
