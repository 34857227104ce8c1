# @package _global_
policy:
  model: ByteDance-Seed/UI-TARS-1.5-7B
  dialect: ui_tars
  prompt: native
  screenshots: 5
  max_pixels: 1317120
  pixel_multiple: 28
  max_new_tokens: 384
  dimensions: {parameters: 8.292e+9, layers: 28, hidden: 3584, intermediate: 18944, kv_width: 512, vocabulary: 152064}

trainer:
  lr: 1.0e-5
