# @package _global_
# Discover the tasks of discover.apps, teach them in a night, and judge the model on effects that it never met.
# It is sized for SmolVLM on two cores. docs/results.md has what it reaches.
defaults:
  - overnight
  - override /env: linux
  - override /policy: smolvlm

mode: learn_app

discover:
  minutes: 40

overnight:
  hours: 0.9
  collect_share: 0.2  # The assumed speeds would leave it a few dozen episodes, as they allow for 28 turns in each.
  teach_lr_half_life: null  # sft.anneal lowers the rate

env:
  desktops: 8
  max_steps: 28  # A search may look into every tab of a dialog.
  stuck_after: 2

hardware:
  dtype: auto

collect:
  episodes: 450

sft:
  batch_size: 8
  epochs: 3
  validation: 0
  anneal: true
  balance: true
