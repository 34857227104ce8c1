# @package _global_
# RL on three MiniWoB++ tasks that the model has never been shown. For each seed, a brief supervised job teaches the
# tiny model to click on web pages, from two other tasks, and the next job learns from rewards alone.
defaults:
  - override /env: miniwob

env:
  task_ids: ${if_sft:[click-test,focus-text],${.eval_task_ids}}
  eval_task_ids: [click-collapsible, click-tab, click-dialog-2]
  max_steps: 3
  stuck_after: 1
  reload: false

policy:
  model: ${if_sft:tiny,${previous_job:tiny}}
  max_pixels: 35840
  temperature: 1.0
  # White becomes 0. Otherwise the blank page drowns the thin lines on it, and so small a model never learns to see.
  image_processor:
    image_mean: [1.0, 1.0, 1.0]
    image_std: [0.3, 0.3, 0.3]

sft:
  full: ${if_sft:true,false}
  episodes: 200

algo:
  kl_coef: 0.3  # without it, exploration ends before the tasks are learnt

hardware:
  threads: 1  # the browsers need the other core

trainer:
  steps: ${if_sft:40,240}
  lr: ${if_sft:1.0e-3,1.5e-3}
  lr_half_life: ${if_sft:500,200}
  save_every: 40
  eval_every: 120
  eval_episodes: 300

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      seed: 1,2,3
      mode: sft,train
