# @package _global_
policy:
  model: Qwen/Qwen2.5-VL-3B-Instruct
  dialect: qwen2_5_vl
  prompt: native
  screenshots: 5
  max_pixels: 1317120
  pixel_multiple: 28
  max_new_tokens: 256
  dimensions: {parameters: 3.755e+9, layers: 36, hidden: 2048, intermediate: 11008, kv_width: 256, vocabulary: 151936}

trainer:
  lr: 1.0e-5
