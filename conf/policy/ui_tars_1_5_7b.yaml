# @package _global_
policy:
  model: ByteDance-Seed/UI-TARS-1.5-7B
  dialect: ui_tars
  max_pixels: 1003520
  pixel_multiple: 28
  max_new_tokens: 384

trainer:
  lr: 1.0e-5
