# @package _global_
curriculum:
  replay: true
