# @package _global_
defaults:
  - override /algo: grpo
