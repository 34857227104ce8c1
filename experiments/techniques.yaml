# @package _global_
# Held-out success against episodes: plain GRPO, each technique alone, and their combinations.
defaults:
  - fixed_tasks
  - _self_

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      seed: 1,2,3,4,5
      technique: >-
        [grpo], [grpo,small_groups], [gigpo], [grpo,focus], [grpo,replay],
        [gigpo,focus], [gigpo,focus,retry], [gigpo,focus,small_groups], [gigpo,focus,retry,small_groups]
