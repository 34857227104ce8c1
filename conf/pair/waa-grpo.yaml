# @package _global_
# The same, so that a sweep over the two compares the algorithms alone.
defaults:
  - waa-gigpo
