# @package _global_
policy:
  model: Qwen/Qwen2.5-VL-7B-Instruct
  dialect: qwen2_5_vl
  prompt: native
  screenshots: 5
  max_pixels: 1317120
  pixel_multiple: 28
  max_new_tokens: 256
  dimensions: {parameters: 8.292e+9, layers: 28, hidden: 3584, intermediate: 18944, kv_width: 512, vocabulary: 152064}

trainer:
  lr: 1.0e-5
