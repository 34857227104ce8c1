# @package _global_
defaults:
  - /desktop_defaults@env
  - _self_

env:
  _target_: waa_rl.envs.own_desktop.OwnDesktopEnv
