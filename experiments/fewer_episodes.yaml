# @package _global_
# Held-out success against episodes, with and without GiGPO and curriculum.focus.
defaults:
  - fixed_tasks
  - _self_

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      seed: 1,2,3,4,5
      algo: grpo,gigpo
      curriculum.focus: false,true
