# @package _global_
# A few steps, to see that an installation works.
trainer:
  steps: 3
  eval_episodes: 30
