# @package _global_
# SmolVLM-256M is asked to click named widgets in three real applications, on a CPU.
defaults:
  - override /env: linux
  - override /policy: smolvlm

mode: sft

env:
  task_ids: [files-*, editor-*, calculator-*]
  width: 640
  height: 480

policy:
  describe_actions: false

hardware:
  dtype: bfloat16  # use float32 on a CPU without AVX-512 BF16 or AMX

sft:
  grounding: 1
  batch_size: 12

grounding:
  episodes: 300
  eval_episodes: 60
  turns: 1
  questions: 4

trainer:
  steps: 1000
  lr: 1.0e-3
  lr_half_life: 200
  save_every: 100
  eval_every: 0
  eval_episodes: 0
