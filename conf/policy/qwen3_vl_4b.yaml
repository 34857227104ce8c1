# @package _global_
policy:
  model: Qwen/Qwen3-VL-4B-Instruct
  dialect: qwen3_vl
  prompt: native
  screenshots: 5
  max_pixels: 1310720
  pixel_multiple: 32
  max_new_tokens: 256
  dimensions: {parameters: 4.438e+9, layers: 36, hidden: 2560, intermediate: 9728, kv_width: 1024, vocabulary: 151936}

trainer:
  lr: 1.0e-5
