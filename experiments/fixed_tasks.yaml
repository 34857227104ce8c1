# @package _global_
# As on Windows Agent Arena, the tasks are a fixed set, most of them always or never solved, and each step is one group.
# The tiny model cannot do the last three families at all.
env:
  task_ids: [open_app, press, confirm, view_file, delete_file, bin_file]
  eval_task_ids: [open_app, press, confirm]
  layouts: 48
  max_steps: 4

policy:
  temperature: 0.8

trainer:
  steps: 1000
  tasks_per_step: 1
  lr: 7.0e-4
  lr_half_life: null
  eval_every: 50
  save_every: 250
  stop_after_flat: 0

record:
  max_mb: 5
