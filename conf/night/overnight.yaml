# @package _global_
overnight:
  hours: 8

trainer:
  steps: 2000  # the hours end RL first
