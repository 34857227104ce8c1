# @package _global_
# Both backends on the same tasks and layouts. It needs the engine (docs/reference/verl.md).
trainer:
  steps: 50
  eval_every: 10

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      backend: standalone,verl
