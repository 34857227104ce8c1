# @package _global_
curriculum:
  focus: true
