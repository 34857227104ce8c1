# @package _global_
defaults:
  - ssh
  - _self_

launch:
  name: sky
