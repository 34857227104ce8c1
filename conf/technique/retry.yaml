# @package _global_
curriculum:
  retry: true
