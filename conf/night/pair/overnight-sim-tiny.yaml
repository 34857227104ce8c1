# @package _global_
overnight:
  teach_lr: 1.0e-3
