# @package _global_
# Supervised training of the whole tiny model on every family of the embedded desktop.
mode: sft

env:
  task_ids: ["*"]

sft:
  full: true
  batch_size: 32

trainer:
  steps: 1500
  lr: 2.0e-3
  lr_half_life: 500
  save_every: 250
  eval_every: 500
