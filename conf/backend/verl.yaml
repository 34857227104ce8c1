# @package _global_
backend:
  name: verl

# VAGEN's loop is synchronous, and deals the tasks out in turn.
trainer:
  max_staleness: 0

curriculum:
  focus: false
