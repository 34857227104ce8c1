# @package _global_
policy:
  model: Qwen/Qwen3.5-4B
  dialect: qwen3_5
  prompt: native
  screenshots: 4
  max_pixels: 1310720
  pixel_multiple: 32
  max_new_tokens: 256
  dimensions: {parameters: 4.539e+9, layers: 32, hidden: 2560, intermediate: 9216, kv_width: 1024, vocabulary: 248320}

trainer:
  lr: 1.0e-5
