# @package _global_
overnight:
  hours: 0.2

trainer:
  steps: 280
