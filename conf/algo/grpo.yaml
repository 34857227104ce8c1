defaults:
  - /grpo_defaults@_here_
  - _self_

_target_: waa_rl.algo.GRPO
