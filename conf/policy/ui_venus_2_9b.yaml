# @package _global_
policy:
  model: inclusionAI/UI-Venus-2-9B
  dialect: ui_venus_2
  prompt: native
  screenshots: 3
  max_pixels: 1310720
  pixel_multiple: 32
  max_new_tokens: 1024  # it thinks before it acts
  dimensions: {parameters: 9.410e+9, layers: 32, hidden: 4096, intermediate: 12288, kv_width: 1024, vocabulary: 248320}

trainer:
  lr: 1.0e-5
