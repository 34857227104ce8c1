# @package _global_
# Two jobs: an adapter learns from the expert, and RL continues from it.
policy:
  lora_checkpoint: ${previous_job:}

trainer:
  steps: 60
  lr: 1.0e-3
  eval_every: 20

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      mode: sft,train
