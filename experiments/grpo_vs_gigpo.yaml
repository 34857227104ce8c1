# @package _global_
# Both algorithms on three seeds of the embedded desktop.
trainer:
  steps: 120

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      algo: grpo,gigpo
      seed: 1,2,3
