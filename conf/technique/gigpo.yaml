# @package _global_
defaults:
  - override /algo: gigpo
