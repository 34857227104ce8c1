# @package _global_
policy:
  model: Qwen/Qwen3-VL-4B-Instruct
  dialect: qwen3_vl
  max_pixels: 1048576
  pixel_multiple: 32
  max_new_tokens: 256

trainer:
  lr: 1.0e-5
