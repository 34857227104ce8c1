defaults:
  - /gigpo_defaults@_here_
  - _self_

_target_: waa_rl.algo.GiGPO
