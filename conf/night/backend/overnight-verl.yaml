# @package _global_
curriculum:
  focus: false
  retry: false
  replay: false
